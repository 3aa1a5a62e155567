"""Simulated blocks of 1,000 voxels, on which the calibration is validated."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.grid import Grid
from napari_lpnt.imaging.volume import Scan, TacTable
from napari_lpnt.pet.analysis.voxel_fitting import analyse_voxels
from napari_lpnt.pet.settings import Settings
from napari_lpnt.simulate.kinetics import Experiment
from napari_lpnt.simulate.noise import add_noise

SHAPE = (10, 10, 10)
GRID = Grid(SHAPE, np.diag([2.0, 2, 2, 1]))
ACTIVE = np.zeros(SHAPE, bool)
ACTIVE[2:7, 2:7, 3:7] = True
STANDARD_LIBRARY = {"onsets": "35:50:3", "rises": "3:48:3", "alphas": "0.25,1,4"}

KINETICS = {
    "SRTM": lambda experiment: experiment.simulate_srtm(),
    "SRTM, BP 1–4": lambda experiment: experiment.simulate_srtm(bp=np.linspace(1, 4, 10)),
    "ntPET": lambda experiment: experiment.simulate_ntpet(),
    "ntPET, Bmax 40–120": lambda experiment: experiment.simulate_ntpet(
        bmax=np.linspace(40, 120, 10)
    ),
    "two-tissue": lambda experiment: experiment.simulate_two_tissue(0.09, 0.44, 0.2, 0.07),
    "slow two-tissue": lambda experiment: experiment.simulate_two_tissue(0.041, 0.2, 0.1, 0.04),
}


@dataclass(frozen=True)
class BlockSimulation:
    """Noise levels are fractions of the mean curve; `smoothness` is a FWHM in voxels."""

    kinetics: str
    noise: float
    smoothness: float = 0.0
    infusion: bool = False
    reference_noise: float = 0.0
    schedule: str = "10x60, 27x180"
    library: dict = field(default_factory=dict)

    @cached_property
    def experiment(self):
        reference_rates = (0.041, 0.2) if self.kinetics == "slow two-tissue" else ()
        frames = Frames.from_schedule(self.schedule)
        return Experiment(frames, 105 if self.infusion else None, *reference_rates)

    @cached_property
    def null_curve(self):
        return KINETICS[self.kinetics](self.experiment)

    def simulate_reference(self, rng):
        frames = self.experiment.frames
        values = add_noise(
            self.experiment.simulate_reference()[None], frames, self.reference_noise, rng
        )
        return TacTable(("reference",), values.astype(float), frames, "C11", True)

    def build_settings(self, **changes):
        return Settings(
            **{"challenge": 40, "motion": "off", "replicates": 199} | self.library | changes
        )

    def analyse_scan(self, seed, active_curve=None, **changes):
        """Simulate and analyse one scan, with `active_curve` in the 100 `ACTIVE` voxels."""
        rng, frames = np.random.default_rng(seed), self.experiment.frames
        noiseless = np.broadcast_to(self.null_curve, (*SHAPE, len(frames))).copy()
        if active_curve is not None:
            noiseless[ACTIVE] = active_curve
        data = add_noise(noiseless, frames, self.noise, rng, self.smoothness)
        scan = Scan(data, GRID, frames, "C11", True)
        settings = self.build_settings(seed=int(rng.integers(1 << 30)), **changes)
        return analyse_voxels(
            scan, np.ones(SHAPE, bool), self.simulate_reference(rng), settings, threads=1
        )
