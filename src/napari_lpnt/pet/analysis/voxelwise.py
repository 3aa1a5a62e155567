"""The fitted state of one scan, and the quantities that are derived from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import TacTable, Volume
from napari_lpnt.imaging.voxel_mask import VoxelMask
from napari_lpnt.notes import Note
from napari_lpnt.pet.analysis.event_separation import (
    EventScreen,
    compute_event_field,
)
from napari_lpnt.pet.analysis.rest_tacs import RestTacs
from napari_lpnt.pet.inference.ideal_calibration import IdealCalibration, calibrate_ideal_design
from napari_lpnt.pet.inference.null_distribution import (
    NullCalibration,
)
from napari_lpnt.pet.inference.null_model import NullModel, build_null_model
from napari_lpnt.pet.inference.scan_model import ScanModel, build_scan_model
from napari_lpnt.pet.inference.score_field import ScoreField
from napari_lpnt.pet.inference.strata import compute_stratified_field
from napari_lpnt.pet.model.design_matrix import RegressionDesign
from napari_lpnt.pet.model.fit import (
    FittedCurve,
    KineticFit,
    compute_measures,
    fit_single_curve,
)
from napari_lpnt.pet.motion.correction import Motion
from napari_lpnt.pet.preprocessing.atlas_regions import AtlasRegions
from napari_lpnt.pet.settings import Settings


@dataclass(frozen=True, eq=False)
class EventFit:
    """The attributes of `Analysis` that differ between the events of a scan."""

    design: RegressionDesign
    fit: KineticFit
    calibration: NullCalibration | None = None


@dataclass(frozen=True, eq=False)
class Analysis:
    """A fitted scan, with everything that later steps need in the absence of the image.

    Per-voxel arrays have one row for each voxel of `fitted_mask`, in the order of `numpy.nonzero`.
    With several events, `design`, `fit` and `calibration` are the first one's; see `events`.

    Attributes
    ----------
    settings : Settings
    grid, frames, isotope, units, simulated
        Those of the scan.
    target : bool ndarray with the shape of the grid
    reference : bool ndarray with the shape of the grid, or TacTable
    fitted_mask : bool ndarray with the shape of the grid
        The target voxels that could be fitted.
    midline_mm : float
        World x of the midsagittal plane; NaN if the orientation is unknown.
    voxel_tacs : ndarray of shape (voxel_count, len(design.frames))
        Motion- and decay-corrected curves, before denoising.
    design : RegressionDesign
    fit : KineticFit
    motion : Motion
    regions : AtlasRegions or None
    calibration : NullCalibration or None
    notes : tuple of Note
    gradients : ndarray of shape (voxel_count, 3) or None
        Of the mean image along the grid's axes, per mm and relative to the target's mean.
    lack_of_fit_message : str or None
        Only in results of release 0.1.0, whose test could not be made under baseline misfit.
    later_events : tuple of EventFit
    tracer : str or None
    event_screen : EventScreen or None
        Set by the calibration of several events.
    rest : RestTacs or None
        The same voxels in a rest scan, which the release test uses.
    """

    settings: Settings
    grid: Grid
    frames: Frames
    isotope: str | None
    units: str | None
    simulated: bool
    target: np.ndarray
    reference: np.ndarray | TacTable
    fitted_mask: np.ndarray
    midline_mm: float
    voxel_tacs: np.ndarray
    design: RegressionDesign
    fit: KineticFit
    motion: Motion
    regions: AtlasRegions | None
    calibration: NullCalibration | None
    notes: tuple[Note, ...]
    gradients: np.ndarray | None = None
    lack_of_fit_message: str | None = None
    later_events: tuple[EventFit, ...] = ()
    tracer: str | None = None
    event_screen: EventScreen | None = None
    rest: RestTacs | None = None

    @property
    def events(self) -> tuple[Analysis, ...]:
        """A view for each event, which shares the voxels' curves. The first is this object."""
        return (self, *self._later_views)

    @cached_property
    def _later_views(self) -> tuple[Analysis, ...]:
        views = tuple(replace(self, later_events=(), **vars(each)) for each in self.later_events)
        for view in views:
            vars(view)["voxel_mask"] = self.voxel_mask
        return views

    @property
    def unfitted_voxel_count(self) -> int:
        """Number of target voxels whose curves are NaN, constant or collinear with C_R."""
        return int(self.target.sum()) - len(self.voxel_tacs)

    @cached_property
    def voxel_mask(self) -> VoxelMask:
        return build_voxel_mask(self.fitted_mask, self.grid, self.settings)

    @cached_property
    def denoised_tacs(self) -> np.ndarray:
        """The curves that were fitted: `voxel_tacs` after HYPR denoising, if it is enabled."""
        return denoise_tacs(self.voxel_tacs, self.voxel_mask, self.design, self.settings)

    @cached_property
    def measures(self) -> dict[str, np.ndarray]:
        return compute_measures(self.design, self.fit)

    @cached_property
    def mean_tac(self) -> np.ndarray:
        return self.voxel_tacs.mean(axis=0, dtype=float)

    @cached_property
    def scan_model(self) -> ScanModel:
        return build_scan_model(self.design, self.isotope)

    @cached_property
    def mean_model(self) -> NullModel:
        return build_null_model(self.scan_model, self.scan_model.merge_frames(self.mean_tac))

    @cached_property
    def score_field(self) -> ScoreField:
        if self.event_screen is None:
            return self.compute_score_field(self.voxel_tacs, self.scan_model)
        return compute_event_field(
            self.voxel_tacs,
            self.design,
            self.scan_model,
            self.event_screen,
            self.voxel_mask,
            self.settings.rate,
            self.compute_score_field,
        )

    def compute_score_field(self, voxel_tacs: np.ndarray, scan: ScanModel) -> ScoreField:
        """Return the scores of curves shaped like `voxel_tacs`, under the model `scan`."""
        tacs = scan.merge_frames(voxel_tacs)
        # A curve that HYPR-LR has denoised is a multiple of the smoothed one.
        fwhm_mm = float(np.hypot(self.settings.pool_fwhm, self.settings.hypr_fwhm))
        rest = None
        if self.rest:
            # The rest scan does not predict a curve that the separation of events has replaced.
            rest = self.rest.build_curves(scan, (voxel_tacs == self.voxel_tacs).all(axis=1))
        return compute_stratified_field(
            tacs,
            scan,
            build_null_model(scan, tacs.mean(axis=0, dtype=float)),
            self.voxel_mask,
            fwhm_mm,
            self.gradients,
            self.settings.rate,
            rest,
        )

    @cached_property
    def ideal_calibration(self) -> IdealCalibration:
        return calibrate_ideal_design(self.design, self.settings)

    @cached_property
    def midline_distance_mm(self) -> np.ndarray:
        """Signed distance of each voxel, positive on the right; NaN if orientation is unknown."""
        points = self.grid.to_world(self.voxel_mask.indices)
        mni_points = self.to_standard_space(points)
        return points[:, 0] - self.midline_mm if mni_points is None else mni_points[:, 0]

    def to_standard_space(self, points: np.ndarray) -> np.ndarray | None:
        """Return MNI coordinates of (n, 3) world points, or None if the transform is unknown."""
        if self.regions and self.regions.normalization and self.grid.has_known_orientation:
            return self.regions.normalization.to_standard(points)
        return points if self.grid.has_mni_code else None

    @cached_property
    def _fortran_offsets(self) -> np.ndarray:
        return np.ravel_multi_index(tuple(self.voxel_mask.indices.T), self.grid.shape, order="F")

    def compute_mean_tac(self, rows: np.ndarray) -> np.ndarray:
        """Return the mean of `voxel_tacs` over the (voxel_count,) boolean mask `rows`."""
        return self.mean_tac if rows.all() else self.voxel_tacs[rows].mean(axis=0, dtype=float)

    def to_volume(self, values: np.ndarray) -> Volume:
        """Return per-voxel `values` on the grid, filled with NaN if floating-point, else 0."""
        # Fortran order, which NIfTI files have, saves a transposition of each map that is written.
        if values.dtype.kind == "f":
            data = np.full(self.grid.shape, np.nan, np.float32, "F")
        else:
            data = np.zeros(self.grid.shape, values.dtype, "F")
        data.reshape(-1, order="F")[self._fortran_offsets] = values
        return Volume(data, self.grid)

    def fit_voxel_curve(self, index: tuple[int, int, int]) -> FittedCurve | None:
        """Return the fit at a grid `index`, or None outside `fitted_mask`."""
        rows = np.flatnonzero((self.voxel_mask.indices == index).all(axis=1))
        return fit_single_curve(self.design, self.denoised_tacs[rows[0]]) if rows.size else None

    def fit_mean_curve(self, rows: np.ndarray | slice = slice(None)) -> FittedCurve:
        """Fit the mean of the selected `rows` of `voxel_tacs`."""
        return fit_single_curve(self.design, self.voxel_tacs[rows].mean(axis=0, dtype=float))

    def compute_movie_frame(self, frame_index: int) -> Volume:
        """Return γh(t)/k2a, the release relative to baseline efflux, in one frame of the scan."""
        frame = self.frames[frame_index : frame_index + 1]
        responses = self.design.library.compute_frame_means(frame)[:, 0]
        return self.to_volume(self.fit.gamma * responses[self.fit.basis_index] / self.fit.k2a)


def build_voxel_mask(mask: np.ndarray, grid: Grid, settings: Settings) -> VoxelMask:
    """Return the voxels of a boolean `mask` on `grid`, with the connectivity of `settings`."""
    return VoxelMask(np.argwhere(mask), grid.voxel_size, settings.connectivity)


def denoise_tacs(
    tacs: np.ndarray, voxel_mask: VoxelMask, design: RegressionDesign, settings: Settings
) -> np.ndarray:
    """Return the (voxel_count, frame_count) `tacs` after HYPR-LR, if `settings` enable it."""
    if not settings.hypr_fwhm:
        return tacs
    return voxel_mask.denoise_hypr(tacs, design.frames.duration, settings.hypr_fwhm)
