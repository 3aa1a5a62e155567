"""Containers for 3D images, dynamic scans and time-activity curves (TACs)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Literal

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.notes import Note
from napari_lpnt.work import run_threaded

type TimeOrigin = Literal["injection", "scan_start"]

# The curves of this many voxels fit in the CPU cache.
_GATHER_CHUNK_SIZE = 2048


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3D map, mask or label image.

    Attributes
    ----------
    data : ndarray of shape `grid.shape`
        Voxel values.
    grid : Grid
        Geometry of `data`.
    label_names : mapping of int to str
        Name of each label value; empty for maps and masks.
    """

    data: np.ndarray
    grid: Grid
    label_names: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Scan:
    """A static or dynamic image. Missing metadata is None; no field identifies a patient.

    Attributes
    ----------
    data : ndarray of float32, of shape (x, y, z, frame_count)
        Values as stored. A static image has one frame.
    grid : Grid
        Geometry of the first three axes.
    frames : Frames, optional
        Frame timing.
    isotope : str, optional
        Key of `isotopes.HALF_LIFE_MIN`.
    decay_corrected : bool, optional
        If False, the analysis decay-corrects the TACs that it extracts.
    units : str, optional
        Units of `data`.
    suggested_challenge : float, optional
        Challenge time from the metadata, in minutes after injection.
    age : float, optional
        Age of the subject, in years.
    protocol : str, optional
        Identifier of the camera and reconstruction.
    simulated : bool
        Whether the data comes from a simulation.
    source : Path, optional
        File or directory that was read.
    notes : tuple of Note
        Repairs, assumptions and warnings from the reader.
    tracer : str, optional
        Name of the tracer, as the file states it.
    decay_time_min : float, optional
        Time on the axis of `frames` to which the values are decay-corrected.
    time_origin : {"injection", "scan_start"}, optional
        Time zero of `frames`. "scan_start" if the file does not state the injection time.
    start_clock_s : float, optional
        Time of day at which the first frame starts, in seconds after midnight.
    run_starts : tuple of int
        Zero-based index of the first frame of each run except the first.
    later_run_sources : tuple of Path
        Files or directories of the runs that were joined to `source`.
    radionuclide : str, optional
        As "Tc99m" or "I123", also for nuclides that `isotope` does not cover.
    sex : {"F", "M"}, optional
    acquisition_date : date, optional
        Orders the studies of one subject. It is not written to any output.
    protocol_details : mapping of str to str
        Header fields that describe the acquisition and reconstruction.
    """

    data: np.ndarray
    grid: Grid
    frames: Frames | None = None
    isotope: str | None = None
    decay_corrected: bool | None = None
    units: str | None = None
    suggested_challenge: float | None = None
    age: float | None = None
    protocol: str | None = None
    simulated: bool = False
    source: Path | None = None
    notes: tuple[Note, ...] = ()
    tracer: str | None = None
    decay_time_min: float | None = None
    time_origin: TimeOrigin | None = None
    start_clock_s: float | None = None
    run_starts: tuple[int, ...] = ()
    later_run_sources: tuple[Path, ...] = ()
    radionuclide: str | None = None
    sex: str | None = None
    acquisition_date: date | None = None
    protocol_details: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.frames is not None and len(self.frames) != self.frame_count:
            raise InputError(
                f"The image has {self.frame_count} frames but the timing has {len(self.frames)}. "
                "Specify the frame timing of this image."
            )

    @property
    def frame_count(self) -> int:
        return self.data.shape[3]

    def get_tacs(self, mask: np.ndarray, threads: int | None = 1) -> np.ndarray:
        """Return the (voxel_count, frame_count) TACs in a boolean `mask`, in `np.nonzero` order."""
        if not self.data.flags.f_contiguous or mask.shape != self.data.shape[:3]:
            return self.data[mask]
        # Gather within each frame: the values of one voxel are a whole frame apart in memory.
        offsets = np.asarray(np.ravel_multi_index(np.nonzero(mask), mask.shape, order="F"))
        order = np.argsort(offsets)
        frames = self.data.reshape(-1, self.frame_count, order="F").T
        tacs = np.empty((len(offsets), self.frame_count), self.data.dtype)

        def gather_chunk(start: int) -> None:
            rows = order[start : start + _GATHER_CHUNK_SIZE]
            tacs[rows] = frames.take(offsets[rows], axis=1).T

        run_threaded(gather_chunk, range(0, len(order), _GATHER_CHUNK_SIZE), threads)
        return tacs

    def compute_mean_image(self) -> Volume:
        """Average the frames, weighted by duration if available. Non-finite values count as 0."""
        weights = np.ones(self.frame_count) if self.frames is None else self.frames.duration
        return Volume(self.sum_frames(weights / weights.sum()), self.grid)

    @np.errstate(invalid="ignore")
    def sum_frames(self, weights: np.ndarray) -> np.ndarray:
        """Return the 3D sum of the frames times their `weights`. Non-finite values count as 0."""
        weights, image = weights.astype(np.float32), np.zeros_like(self.data[..., 0])
        if not (indices := np.flatnonzero(weights)).size:
            return image
        span = slice(indices[0], indices[-1] + 1)
        np.einsum("xyzf,f->xyz", self.data[..., span], weights[span], out=image)
        if not np.isfinite(image).all():
            image[...] = 0
            for index in indices:
                values = self.data[..., index]
                np.add(image, weights[index] * values, out=image, where=np.isfinite(values))
        return image


@dataclass(frozen=True, eq=False)
class TacTable:
    """Named time-activity curves with common frame timing.

    Attributes
    ----------
    names : tuple of str
        Name of each curve.
    values : ndarray of shape (curve_count, frame_count)
        Activity concentration; NaN where missing.
    frames, isotope, decay_corrected, units, source, notes
        As in `Scan`.
    tracer, decay_time_min, time_origin, start_clock_s, run_starts
        As in `Scan`.
    """

    names: tuple[str, ...]
    values: np.ndarray
    frames: Frames
    isotope: str | None = None
    decay_corrected: bool | None = None
    units: str | None = None
    source: Path | None = None
    notes: tuple[Note, ...] = ()
    tracer: str | None = None
    decay_time_min: float | None = None
    time_origin: TimeOrigin | None = None
    start_clock_s: float | None = None
    run_starts: tuple[int, ...] = ()

    def get_index(self, name: str) -> int:
        """Return the row index of the exact, or else unique case-insensitive, match of `name`."""
        if name in self.names:
            return self.names.index(name)
        keys, key = [candidate.casefold() for candidate in self.names], name.strip().casefold()
        if keys.count(key) == 1:
            return keys.index(key)
        raise InputError(f"There is no curve named '{name}'. Choose from: {', '.join(self.names)}.")
