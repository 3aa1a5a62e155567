"""The results of a group analysis: mean maps, contrasts and correlations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Volume
from napari_lpnt.notes import Note
from napari_lpnt.pet.group.linear_model import LinearModel
from napari_lpnt.pet.group.options import GroupOptions
from napari_lpnt.pet.group.permutation import (
    SIGNIFICANCE_LEVEL,
    Permutations,
    PermutationTest,
)
from napari_lpnt.pet.group.time_courses import MeanTimeCourse


@dataclass(frozen=True, eq=False)
class GroupSummary:
    """The subjects of one group in one condition.

    Attributes
    ----------
    group, condition : str
    subjects : tuple of str
    voxel_subject_counts : ndarray of int, shape (voxel_count,)
        Number of subjects whose mask contains each voxel.
    means : dict of ndarray of shape (voxel_count,)
        The mean of each of `SCAN_MEASURES`.
    amplitudes : ndarray of shape (event_count, voxel_count)
        The mean amplitude.
    region_values : ndarray of shape (subject_count, event_count, region_count)
        The tested measure; NaN for the regions that a subject lacks.
    """

    group: str
    condition: str
    subjects: tuple[str, ...]
    voxel_subject_counts: np.ndarray
    means: dict[str, np.ndarray]
    amplitudes: np.ndarray
    region_values: np.ndarray

    @property
    def name(self) -> str:
        return f"{self.group} {self.condition}".strip() or "all"


@dataclass(frozen=True, eq=False)
class GroupContrast:
    """The tests of one `ContrastSpec` in one event.

    Attributes
    ----------
    first, second, within, design : str
        As in `ContrastSpec`.
    event : int or None
        From 1; None if the scans have one event.
    model : LinearModel
    permutations : Permutations
    test, region_test : PermutationTest
        Of the smoothed maps, and of `region_values`.
    region_values : ndarray of shape (subject_count, region_count)
    """

    first: str
    second: str
    within: str
    design: str
    event: int | None
    model: LinearModel
    permutations: Permutations
    test: PermutationTest
    region_test: PermutationTest
    region_values: np.ndarray

    @property
    def is_correlation(self) -> bool:
        return self.model.regressor is not None and self.model.regressor.dtype != bool

    @property
    def title(self) -> str:
        """The name, without the event."""
        tested = self.first if self.is_correlation else f"{self.first} vs {self.second}"
        return f"{tested} {self.within}".strip()

    @property
    def name(self) -> str:
        return append_event(self.title, self.event)

    @property
    def summary(self) -> str:
        cluster_count = int(self.test.significant_labels.max())
        voxel_count = int(self.test.significant.sum())
        result = f"no {'correlation' if self.is_correlation else 'difference'} found in the map"
        if cluster_count:
            result = (
                f"{voxel_count} significant voxel{'s' * (voxel_count != 1)} in "
                f"{cluster_count} cluster{'s' * (cluster_count != 1)}"
            )
        if region_count := int((self.region_test.max_t_p_value <= SIGNIFICANCE_LEVEL).sum()):
            result += f"; {region_count} significant region{'s' * (region_count != 1)}"
        return f"{self.name} ({self.design}): {result}."


@dataclass(frozen=True, eq=False)
class GroupAnalysis:
    """The summaries and contrasts of a study.

    Attributes
    ----------
    options : GroupOptions
    grid : Grid
    flat_indices : ndarray of int, shape (voxel_count,)
        The union of the scans' masks. Every per-voxel array has this order.
    regions : tuple of str
        The union of the scans' regions. Every per-region array has this order.
    events : tuple of int or None
        The `GroupContrast.event` of each event.
    summaries : tuple of GroupSummary
    contrasts : tuple of GroupContrast
    time_courses : tuple of MeanTimeCourse
    notes : tuple of Note
    """

    options: GroupOptions
    grid: Grid
    flat_indices: np.ndarray
    regions: tuple[str, ...]
    events: tuple[int | None, ...]
    summaries: tuple[GroupSummary, ...]
    contrasts: tuple[GroupContrast, ...]
    time_courses: tuple[MeanTimeCourse, ...]
    notes: tuple[Note, ...]

    @cached_property
    def indices(self) -> np.ndarray:
        return np.column_stack(np.unravel_index(self.flat_indices, self.grid.shape))

    def to_volume(self, values: np.ndarray) -> Volume:
        """Scatter (voxel_count,) `values` onto `grid`, filled with NaN for floats and else 0."""
        fill_value, dtype = (np.nan, np.float32) if values.dtype.kind == "f" else (0, values.dtype)
        data = np.full(self.grid.shape, fill_value, dtype)
        data.flat[self.flat_indices] = values
        return Volume(data, self.grid)


def append_event(title: str, event: int | None) -> str:
    """Return `title` followed by the number of the `event`, unless that is None."""
    return f"{title}, event {event}" if event else title
