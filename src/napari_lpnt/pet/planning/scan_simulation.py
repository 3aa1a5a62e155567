"""Simulated scans of a planned design: a uniform spherical target inside a reference region."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.grid import Grid, build_centred_affine
from napari_lpnt.imaging.volume import Scan
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels
from napari_lpnt.pet.analysis.voxelwise import Analysis
from napari_lpnt.pet.model.fit import compute_release_efflux
from napari_lpnt.pet.planning.options import BOLUS, PlanOptions
from napari_lpnt.pet.settings import Settings
from napari_lpnt.pet.tracers import Tracer, apply_tracer_kinetics, require_tracer
from napari_lpnt.simulate.kinetics import Experiment
from napari_lpnt.simulate.noise import add_noise, compute_frame_variance
from napari_lpnt.simulate.response import Release

# Keeps the noise of the reference region independent of the target's.
_REFERENCE_GAP_MM = 4.0
# That of the automatic cerebellum. A larger reference would have less noise, and overstate power.
_REFERENCE_VOLUME_ML = 38.0
_MIN_FIELD_OF_VIEW_MM = 42.0
# Fewer replicates than a fit's default give the same threshold on average over the scans.
_MIN_REPLICATE_COUNT, _MIN_REJECTION_COUNT = 199, 10


@dataclass(frozen=True, eq=False)
class ScanDesign:
    """One way to acquire a scan.

    Attributes
    ----------
    options : PlanOptions
        Provides the tracer, geometry, response shape and test.
    frames : Frames
    kbol : float
        Bolus dose over infusion rate, in minutes, or `BOLUS`. The infusion ends with the scan.
    challenge : float
        In minutes after injection.
    noise_level : float
        The `level` of `add_noise` for the target, as a fraction.
    """

    options: PlanOptions
    frames: Frames
    kbol: float
    challenge: float
    noise_level: float

    @cached_property
    def tracer(self) -> Tracer:
        preset = require_tracer(self.options.tracer)
        return replace(preset, bp=self.options.bp or preset.bp)

    @cached_property
    def settings(self) -> Settings:
        """The defaults of a fit of this tracer, with fewer replicates and no search for motion."""
        settings = Settings(
            challenge=self.challenge,
            rate=self.options.rate,
            pool_fwhm=self.options.pool_fwhm,
            motion="off",
            allow_displaced_mask=True,
        )
        count = max(_MIN_REPLICATE_COUNT, round(_MIN_REJECTION_COUNT / settings.rate) - 1)
        return apply_tracer_kinetics(settings.changed(replicates=count), self.tracer.name)

    @cached_property
    def experiment(self) -> Experiment:
        kbol = None if self.kbol == BOLUS else self.kbol
        return Experiment(self.frames, kbol, reference_k2=self.tracer.k2_reference)

    @property
    def dose(self) -> float:
        """The activity that `experiment` administers, relative to its bolus."""
        return float(1 + self.frames.end[-1] / self.kbol)

    @cached_property
    def _radii_mm(self) -> np.ndarray:
        """Each voxel's distance from the centre, on a cubic grid with room for the reference."""
        voxel_size = self.options.voxel_size
        radius_mm = voxel_size * (3 * self.options.target_voxels / (4 * np.pi)) ** (1 / 3)
        half_width_mm = max(radius_mm + _REFERENCE_GAP_MM, _MIN_FIELD_OF_VIEW_MM / 2)
        half_width = int(np.ceil(half_width_mm / voxel_size))
        offsets = np.indices((2 * half_width + 1,) * 3) - half_width
        return voxel_size * np.linalg.norm(offsets, axis=0)

    def select_sphere(self, voxel_count: int) -> np.ndarray:
        """Return the mask of the `voxel_count` voxels that are nearest to the grid's centre."""
        mask = np.zeros(self._radii_mm.shape, bool)
        mask.flat[np.argsort(self._radii_mm, axis=None, kind="stable")[:voxel_count]] = True
        return mask

    def simulate_target_curve(self, occupancy: float = 0.0) -> np.ndarray:
        """Return the noiseless (frame_count,) curve with a peak `occupancy` in percent."""
        tracer, options, onset = self.tracer, self.options, self.challenge + self.options.delay
        gamma = compute_release_efflux(tracer.k2, tracer.k2a, np.array(occupancy))
        release = Release(gamma, onset, onset + options.rise, options.alpha)
        return self.experiment.simulate_srtm(tracer.r1, tracer.k2, tracer.bp, release)

    def compute_relative_noise(self) -> float:
        """Return the noise level for a fixed scanner and total dose, up to a common factor."""
        curve = self.simulate_target_curve() / self.dose
        variance = compute_frame_variance(curve, self.frames, self.tracer.isotope)
        return float(np.sqrt(variance).mean() / curve.mean())

    def analyse_simulated_scan(
        self, scan_index: int, occupancy: float = 0.0, voxel_count: int = 0
    ) -> Analysis:
        """Simulate a scan, and fit it as `fit_scan` would.

        Parameters
        ----------
        scan_index : int
            Selects the noise, which is the same for every release, so that comparisons are paired.
        occupancy : float
            Peak occupancy of the release, in percent.
        voxel_count : int
            Size of the release, at the centre of the target.

        Returns
        -------
        Analysis
        """
        options, baseline = self.options, self.simulate_target_curve()
        target = self.select_sphere(options.target_voxels)
        reference = self._radii_mm > self._radii_mm[target].max() + _REFERENCE_GAP_MM
        reference_count = round(1000 * _REFERENCE_VOLUME_ML / options.voxel_size**3)
        reference &= ~self.select_sphere(max(reference.size - reference_count, 0))
        tacs = np.where(target[..., None], baseline, self.experiment.simulate_reference())
        tacs[self.select_sphere(voxel_count)] = self.simulate_target_curve(occupancy)
        rng = np.random.default_rng([options.seed, scan_index])
        fwhm, isotope = options.noise_fwhm / options.voxel_size, self.tracer.isotope
        data = add_noise(tacs, self.frames, self.noise_level, rng, fwhm, baseline, isotope)
        shape = (len(target),) * 3
        grid = Grid(shape, build_centred_affine(shape, options.voxel_size * np.eye(3)))
        scan = Scan(
            data,
            grid,
            self.frames,
            isotope=isotope,
            decay_corrected=True,
            simulated=True,
            tracer=self.tracer.name,
        )
        settings = self.settings.changed(seed=int(rng.integers(2**31)))
        return analyse_voxels(scan, target, reference, settings, threads=1)
