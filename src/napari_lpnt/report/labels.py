"""Units and the order of regions, shared by the reports and the docks. No matplotlib import."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_SIDE_PATTERN = re.compile(r"(?<![a-z])(?:(left|lh|l)|right|rh|r)(?![a-z])", re.IGNORECASE)


def select_activity_scale(max_value: float, units: str | None) -> tuple[float, str]:
    """Return the power of 1000 that brings `max_value` below 1000, and the unit after division."""
    exponent = 3 * int(np.log10(max_value) // 3) if max_value > 0 else 0
    if units == "Bq/mL" and exponent in (3, 6):
        return 10.0**exponent, f"{'k' if exponent == 3 else 'M'}Bq/mL"
    prefix = f"10{str(exponent).translate(SUPERSCRIPTS)} " if exponent else ""
    return 10.0**exponent, prefix + (units or "a.u.")


def argsort_right_first(names: Sequence[str]) -> list[int]:
    """Return the indices that put each right region just before its left one, as in the slices."""
    first_indices: dict[str, int] = {}

    def get_key(index: int) -> tuple[int, bool]:
        name = names[index]
        pair_index = first_indices.setdefault(_SIDE_PATTERN.sub("*", name), len(first_indices))
        return pair_index, any(_SIDE_PATTERN.findall(name))

    return sorted(range(len(names)), key=get_key)


def sort_names_right_first(names: Iterable[str]) -> list[str]:
    """Return region `names` in the order of `argsort_right_first`."""
    listed = list(names)
    return [listed[index] for index in argsort_right_first(listed)]
