"""Structured messages about repairs, assumptions and suspect data."""

from dataclasses import dataclass
from typing import Literal

type Severity = Literal["info", "warning"]

# Asks the user to choose a challenge time, so a finished fit omits it.
MULTIPLE_CHALLENGES_CODE = "multiple_challenges"


@dataclass(frozen=True)
class Note:
    """A message that accompanies a result.

    Attributes
    ----------
    code : str
        Stable snake_case identifier of the condition. Code and tests branch on it.
    severity : {"info", "warning"}
        "warning" if the user should check the input or the result.
    message : str
        Text for the user. It may change between releases.
    """

    code: str
    severity: Severity
    message: str

    def __str__(self) -> str:
        return self.message
