"""Linear calibrations of SBRs: a line that the user gives, or lines fitted to phantom scans."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.spaces import SIDES
from napari_lpnt.spect.cohort import CohortSample, get_scan_values
from napari_lpnt.spect.measurement import REGIONS, Measurement, Provenance, Ratios, SouthamptonSbr
from napari_lpnt.spect.protocol_names import match_protocol

CALIBRATED_REGIONS = (*REGIONS, "southampton")
# Two points define a line; the third tests it.
MIN_FILLING_COUNT = 3
MIN_R_SQUARED = 0.9


@dataclass(frozen=True)
class LinearCalibration:
    """Conversion of a measured SBR to another scale: `slope` × SBR + `intercept`."""

    slope: float
    intercept: float

    def __post_init__(self) -> None:
        if not (0.05 <= self.slope <= 20 and abs(self.intercept) <= 10):
            raise InputError(
                f"A calibration with slope {self.slope:g} and intercept {self.intercept:g} is not "
                "plausible. The slope must be 0.05 to 20, and the intercept −10 to 10."
            )

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse "slope,intercept"."""
        try:
            slope, intercept = map(float, text.replace("−", "-").split(","))
        except ValueError:
            raise InputError(
                f"'{text}' is not a calibration. Expected a file from `lpnt phantom`, or "
                "slope,intercept with decimal points, for example 1.1,-0.2."
            ) from None
        return cls(slope, intercept)

    @property
    def description(self) -> str:
        sign = "−" if self.intercept < 0 else "+"
        return f"{self.slope:.4g} × SBR {sign} {round(abs(self.intercept), 9):.3g}"

    def transform_scan[T: Measurement | CohortSample](self, scan: T) -> T:
        """Return `scan` with this line applied to every SBR and voxel."""
        return _apply_lines(scan, dict.fromkeys(CALIBRATED_REGIONS, self))


@dataclass(frozen=True)
class PhantomCalibration:
    """Conversion of one camera's SBRs to true SBRs, which are filling ratio − 1.

    Attributes
    ----------
    lines : mapping of str to LinearCalibration
        By name in `CALIBRATED_REGIONS`, because each region has its own partial volume loss.
    regions, reference, simulated
        The `Provenance` of the phantom scans.
    protocols : tuple of str
        The names of the camera's protocol, from the table and from the headers.
    scan_count : int
    """

    lines: Mapping[str, LinearCalibration]
    regions: str
    reference: str
    protocols: tuple[str, ...]
    simulated: bool
    scan_count: int

    @property
    def description(self) -> str:
        return (
            f"{self.scan_count} {'simulated ' if self.simulated else ''}phantom scans of "
            f"'{self.protocols[0] or 'unstated'}' (putamen: {self.lines['putamen'].description})"
        )

    def is_applicable(self, *protocols: str | None) -> bool:
        """Return whether any of `protocols` is the protocol of the phantom scans."""
        return any(match_protocol(protocol, self.protocols) for protocol in protocols)

    def transform_scan[T: Measurement | CohortSample](self, scan: T) -> T:
        """Return `scan` on the true scale. Raise `InputError` if it was measured differently."""
        provenance = scan.provenance
        if self.simulated and not provenance.simulated:
            raise InputError("A calibration from simulated phantoms cannot apply to a real scan.")
        if (provenance.regions, provenance.reference) != (self.regions, self.reference):
            raise InputError(
                f"The calibration is for the regions '{self.regions}' with the {self.reference} "
                f"reference, and the scan has '{provenance.regions}' with the "
                f"{provenance.reference} reference. Measure the phantoms like the scans."
            )
        return _apply_lines(scan, self.lines)


type Calibration = LinearCalibration | PhantomCalibration


@dataclass(frozen=True)
class PhantomPoint:
    """The true and the measured SBR of one `region` and `side` of the scan at `scan_index`."""

    scan_index: int
    region: str
    side: str
    true_sbr: float
    measured_sbr: float


def build_phantom_points(
    scans: Sequence[Measurement | CohortSample], filling_ratios: Sequence[Ratios]
) -> list[PhantomPoint]:
    """Pair every finite SBR of the phantom scans with its true value.

    Parameters
    ----------
    scans : sequence of Measurement or CohortSample
    filling_ratios : sequence of Ratios
        For each scan, the concentration in each caudate and putamen over that of the background.
        A region that spans both structures takes their mean.

    Returns
    -------
    list of PhantomPoint
    """
    points = []
    for index, (scan, filling) in enumerate(zip(scans, filling_ratios, strict=True)):
        values = get_scan_values(scan)
        for region in CALIBRATED_REGIONS:
            structures = ("caudate", "putamen")
            parts = [name for name in structures if region.endswith(name)] or structures
            for side in SIDES:
                true_sbr = float(np.mean([filling.get_sbr(part, side) for part in parts])) - 1
                if np.isfinite(measured_sbr := values[f"{region}_{side}"]):
                    points.append(PhantomPoint(index, region, side, true_sbr, measured_sbr))
    return points


def select_region_sbrs(points: Sequence[PhantomPoint], region: str) -> np.ndarray:
    """Return the true and the measured SBRs of `region`, of shape (2, point_count)."""
    pairs = [(point.true_sbr, point.measured_sbr) for point in points if point.region == region]
    return np.array(pairs).reshape(-1, 2).T


def fit_phantom_calibration(
    points: Sequence[PhantomPoint], provenance: Provenance, protocols: Sequence[str]
) -> PhantomCalibration:
    """Regress the measured SBRs of each region on the true ones, and invert the lines.

    Parameters
    ----------
    points : sequence of PhantomPoint
    provenance : Provenance
    protocols : sequence of str
        All names of the protocol of the phantom scans.

    Returns
    -------
    PhantomCalibration

    Raises
    ------
    InputError
        If the caudate or putamen has under `MIN_FILLING_COUNT` different filling ratios, or any
        line has a slope that is not positive or R² under `MIN_R_SQUARED`.
    """
    lines = {}
    for region in CALIBRATED_REGIONS:
        true_sbrs, measured_sbrs = select_region_sbrs(points, region)
        if (count := len(np.unique(true_sbrs.round(2)))) < MIN_FILLING_COUNT:
            if region not in ("caudate", "putamen"):
                continue
            raise InputError(
                f"The {region} has {count} different filling ratios; a calibration needs at least "
                f"{MIN_FILLING_COUNT}. Add phantom scans. The two sides can be filled differently."
            )
        correlation = np.corrcoef(true_sbrs, measured_sbrs)[0, 1] if np.ptp(measured_sbrs) else 0
        if correlation < np.sqrt(MIN_R_SQUARED):
            raise InputError(
                f"The measured {region.replace('_', ' ')} SBRs do not follow the filling ratios: "
                f"r = {correlation:.2f}; expected at least {np.sqrt(MIN_R_SQUARED):.2f}. Check the "
                "order of the rows, and that left and right are the phantom's own."
            )
        # The filling ratios are the more precise variable, so they are the regressor.
        recovery, offset = np.polyfit(true_sbrs, measured_sbrs, 1).tolist()
        lines[region] = LinearCalibration(1 / recovery, -offset / recovery)
    return PhantomCalibration(
        lines,
        provenance.regions,
        provenance.reference,
        tuple(dict.fromkeys(protocols)),
        provenance.simulated,
        len({point.scan_index for point in points}),
    )


def _apply_lines[T: Measurement | CohortSample](
    scan: T, lines: Mapping[str, LinearCalibration]
) -> T:
    """Transform each SBR by the line of its region, or to NaN if the region has no line."""

    def transform_sbr(name: str, value: float) -> float:
        line = lines.get(name.removesuffix("_left").removesuffix("_right"))
        return line.slope * value + line.intercept if line else np.nan

    ratios = {name: transform_sbr(name, value) for name, value in asdict(scan.ratios).items()}
    southampton = (transform_sbr(*item) for item in scan.southampton.to_columns().items())
    scan = replace(scan, ratios=Ratios(**ratios), southampton=SouthamptonSbr(*southampton))
    if scan.image is None:
        return scan
    # The voxels of the image are SBR + 1.
    line = lines.get("striatum", lines["putamen"])
    return replace(scan, image=line.slope * (scan.image - 1) + line.intercept + 1)
