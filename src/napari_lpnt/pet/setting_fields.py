"""Types, text parsers and interface metadata for the fields of `Settings`."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

_MAX_RANGE_LENGTH = 20_000


def parse_number_list(value: Any) -> Any:
    """Parse "0.25, 1, 4" or the inclusive range "35:50:3" to a tuple. Pass non-strings through."""
    if not isinstance(value, str):
        return value
    numbers: list[float] = []
    for token in re.split(r"[\s,;]+", re.sub(r"\s*:\s*", ":", value).strip(" ,;")):
        if re.match(r"0\d", token):
            raise ValueError("write decimals with a point, as in 0.05")
        try:
            parts = [float(part) for part in token.split(":")]
            first, last, step = parts if len(parts) > 1 else (parts[0], parts[0], 1.0)
            count = math.floor((last - first) / step + 1e-9) + 1
        except ValueError, ArithmeticError:
            raise ValueError(f"'{token}' is neither a number nor FIRST:LAST:STEP") from None
        if not 0 < count <= _MAX_RANGE_LENGTH:
            raise ValueError(f"'{token}' must contain between 1 and {_MAX_RANGE_LENGTH} values")
        numbers += [round(first + index * step, 9) for index in range(count)]
    return tuple(numbers)


def _parse_challenge(value: Any) -> Any:
    """Parse a list of times, and return a single time as a scalar."""
    if isinstance(value, str) and re.search(r"[\s,;]", value):
        value = parse_number_list(value)
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


def _parse_contrast(value: Any) -> Any:
    """Parse "2-1" or "2,1" to a pair of event numbers. Pass non-strings through."""
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"(\d+)\s*[-−,]\s*(\d+)", value)):
        raise ValueError("write two event numbers, as in 2-1")
    return match.groups()


@dataclass(frozen=True)
class SettingInfo:
    """What a user interface needs to present one field of `Settings`.

    Attributes
    ----------
    label, description, unit : str
        Short name, help text, and unit ("" if dimensionless).
    default : object
    default_text : str
        The default as text or, where it is None or empty, its meaning.
    choices : dict
        Display label of each permitted value. Empty if the value is typed.
    minimum, maximum : float or None
        Bounds of a scalar numeric value, which may be exclusive.
    metavar : str
        Placeholder for the value in command-line help.
    """

    label: str
    description: str
    unit: str
    default: Any
    default_text: str
    choices: dict[Any, str]
    minimum: float | None
    maximum: float | None
    metavar: str

    @property
    def title(self) -> str:
        """The label with its unit, as in "Onsets (min)"."""
        return f"{self.label} ({self.unit})" if self.unit else self.label


def declare_field(default: Any, label: str, description: str, unit: str = "", **extra: Any) -> Any:
    """Return a pydantic field. `extra` may hold `default_text`, `choices` and `metavar`."""
    extra["unit"] = unit
    return Field(default, title=label, description=description, json_schema_extra=extra)


ListParser = BeforeValidator(parse_number_list)
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
PositiveInt = Annotated[int, Field(ge=1)]
NonNegativeList = Annotated[tuple[NonNegative, ...], Field(min_length=1), ListParser]
PositiveList = Annotated[tuple[Positive, ...], Field(min_length=1), ListParser]
Challenge = Annotated[
    float | Annotated[tuple[float, ...], Field(min_length=2)] | None,
    BeforeValidator(_parse_challenge),
]
Contrast = Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_parse_contrast)]
# Points (minutes after the event, h).
ResponseCurve = Annotated[tuple[tuple[float, NonNegative], ...], Field(min_length=2)]
Fwhm = Annotated[float, Field(ge=0, le=50)]
