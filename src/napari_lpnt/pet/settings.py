"""Parameters of an lp-ntPET analysis.

`Settings` declares each field's default, range, unit and help text. The command-line options and
the dock's forms are built from `SETTING_INFO`, which is derived from it.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from napari_lpnt.errors import InputError
from napari_lpnt.pet.event_timing import check_event_times
from napari_lpnt.pet.setting_fields import (
    Challenge,
    Contrast,
    Fwhm,
    ListParser,
    NonNegative,
    NonNegativeList,
    Positive,
    PositiveInt,
    PositiveList,
    ResponseCurve,
    SettingInfo,
    declare_field,
)

MAX_BASIS_COUNT = 20_000

Metric = Literal["aicc", "bic", "f"]
METRIC_NAMES: dict[Metric, str] = {"f": "F", "aicc": "ΔAICc", "bic": "ΔBIC"}
METRICS = tuple(METRIC_NAMES)

PAPER_PRESET: dict[str, Any] = {
    "weights": "uniform",
    "sign": "either",
    "t_star": 0.0,
    "p_eff": "ideal",
    "min_cluster": 9,
    "connectivity": 6,
    "hypr_fwhm": 0.0,
    "k2_reference": None,
}
# Fields that only affect thresholding, and so can change without a refit.
LIVE_SETTINGS = frozenset({"metric", "p_eff", "min_cluster", "voxel_rate"})
# Fields that depend on the number of events.
_EVENT_FIELDS = ("durations", "event_names", "contrast")


def format_setting(value: object) -> str:
    """Return the value of a setting as the text that a user would type, or "" for None."""
    if isinstance(value, tuple):
        return ", ".join(map(format_setting, value))
    return "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


class Settings(BaseModel):
    """Validated, immutable parameters of an lp-ntPET analysis. Times are minutes after injection.

    Raises
    ------
    InputError
        If a field is unknown or its value is out of range.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    challenge: Challenge = declare_field(
        None,
        "Challenge",
        "When the task or drug began, in minutes after injection. Several events: 30,60.",
        "min",
    )
    durations: NonNegativeList | None = declare_field(
        None,
        "Block durations",
        "Minutes that the events last, one value for all or one each. A block has a block-shaped "
        "response; 0 is a brief event.",
        "min",
        default_text="brief events",
        metavar="LIST",
    )
    event_names: tuple[str, ...] | None = declare_field(
        None, "Event names", "The trial type of each event."
    )
    response_curves: Annotated[tuple[ResponseCurve, ...], Field(min_length=1)] | None = (
        declare_field(
            None,
            "Supplied responses",
            "h(t) in place of the library, one curve for all events or one each, as points "
            "(minutes after the event, h).",
        )
    )
    contrast: Contrast | None = declare_field(
        None,
        "Contrast",
        "Estimate the difference between two events in each region. 2-1 is the second minus the "
        "first.",
        default_text="none",
        metavar="A-B",
    )
    response: Literal["gamma", "exponential", "both"] = declare_field(
        "gamma",
        "Response",
        "The shape of the candidate responses.",
        choices={"gamma": "Gamma variate", "exponential": "Exponential", "both": "Both"},
    )
    onsets: NonNegativeList | None = declare_field(
        None,
        "Onsets",
        "Onset times in minutes after injection, as a list or FIRST:LAST:STEP, such as 35:50:3.",
        "min",
        default_text="around the challenge",
        metavar="LIST",
    )
    rises: PositiveList | None = declare_field(
        None,
        "Rise times",
        "Minutes from onset to peak, as a list or FIRST:LAST:STEP.",
        "min",
        default_text="3:48:3, within the scan",
        metavar="LIST",
    )
    latest_peak: Positive | None = declare_field(
        None,
        "Latest peak",
        "Drop responses that peak later, in minutes after injection. If unset, the default rise "
        "times stop at the end of the scan.",
        "min",
    )
    alphas: PositiveList = declare_field(
        (0.25, 1.0, 4.0),
        "Sharpness α",
        "Sharpness of the gamma variates (no unit). Larger is narrower.",
        metavar="LIST",
    )
    decays: PositiveList = declare_field(
        (5.0, 10.0, 20.0, 40.0, 80.0),
        "Decays",
        "Time constants of the exponential responses, in minutes.",
        "min",
        metavar="LIST",
    )

    weights: Literal["noise", "uniform"] | tuple[NonNegative, ...] = declare_field(
        "noise",
        "Weights",
        "noise (the noise model), uniform, or a relative weight for each frame.",
        metavar="noise|uniform|FILE",
    )
    sign: Literal["positive", "either"] = declare_field(
        "positive",
        "Sign of γ",
        "The sign of gamma. With either, a fall in dopamine counts too.",
        choices={"positive": "γ ≥ 0 (release)", "either": "Either sign"},
    )
    t_star: Literal["auto"] | NonNegative = declare_field(
        "auto",
        "t*",
        "Fit from this many minutes after injection, or auto for all but the first minute.",
        "min",
        metavar="auto|MIN",
    )
    exclude_frames: Annotated[tuple[PositiveInt, ...], ListParser] = declare_field(
        (),
        "Exclude frames",
        "Frames not to fit, numbered from 1, such as 1, 2, 20.",
        default_text="none",
        metavar="LIST",
    )
    smooth_reference: bool = declare_field(
        False,
        "Smooth the reference curve",
        "Smooth the reference curve in time before the fit.",
        default_text="off",
    )
    k2_reference: Positive | None = declare_field(
        None,
        "Fixed k2′",
        "Fix the reference region's efflux rate, per minute.",
        "1/min",
        default_text="fitted",
    )
    hypr_fwhm: Fwhm = declare_field(
        0.0, "HYPR-LR", "Denoise by HYPR-LR with this FWHM in mm. 0 is off.", "mm"
    )
    motion: Literal["auto", "measure", "off"] = declare_field(
        "auto",
        "Motion",
        "Head motion at the challenge mimics release. auto corrects it if the head moved.",
        choices={"auto": "Correct if it moved", "measure": "Measure only", "off": "Off"},
    )
    allow_displaced_mask: bool = declare_field(
        False,
        "Allow a displaced mask",
        "Fit a target mask that misses the uptake, with a warning instead of an error.",
        default_text="off",
    )

    metric: Metric = declare_field(
        "aicc",
        "Metric",
        "The metric that compares lp-ntPET with MRTM.",
        choices={metric: METRIC_NAMES[metric] for metric in sorted(METRICS)},
    )
    p_eff: Literal["scan", "ideal"] | Positive = declare_field(
        "scan",
        "p_eff",
        "Effective number of parameters: calibrated on this scan, on ideal curves, or a number.",
        metavar="scan|ideal|NUMBER",
    )
    min_cluster: Literal["auto"] | PositiveInt = declare_field(
        "auto",
        "Minimum cluster",
        "Minimum cluster size in voxels, or auto to control the false-positive rate of the scan.",
        "voxels",
        metavar="auto|N",
    )
    connectivity: Annotated[Literal[6, 18, 26], BeforeValidator(int)] = declare_field(
        6,
        "Connectivity",
        "The number of neighbours that join a voxel to a cluster.",
        choices={6: "Faces (6)", 18: "Edges (18)", 26: "Corners (26)"},
    )
    rate: Annotated[float, Field(ge=0.001, le=0.5)] = declare_field(
        0.05,
        "False-positive rate",
        "Nominal false-positive rate of a voxel and of a scan, as a fraction: 0.05 is 5%.",
        metavar="FRACTION",
    )
    voxel_rate: Annotated[float, Field(ge=0.001, le=0.2)] | None = declare_field(
        None,
        "Voxel rate",
        "The uncorrected p-value at which voxels form clusters, when p_eff is scan.",
        default_text="the false-positive rate",
        metavar="FRACTION",
    )
    pool_fwhm: Fwhm = declare_field(
        5.0,
        "Pooling",
        "Pool neighbours for detection with this FWHM in mm. 0 is off. Kinetic maps stay sharp.",
        "mm",
    )
    replicates: Annotated[int, Field(ge=19, le=9999)] = declare_field(
        999, "Replicates", "The number of no-release replicates of the scan.", metavar="N"
    )
    seed: Annotated[int, Field(ge=0)] = declare_field(
        0, "Seed", "Random seed, an integer. The same seed gives the same result.", metavar="N"
    )

    ideal_r1: Positive = declare_field(
        1.0, "Ideal R1", "Relative delivery (no unit) for the ideal calibration."
    )
    ideal_k2: Positive = declare_field(
        0.42, "Ideal k2", "Efflux rate per minute for the ideal calibration.", "1/min"
    )
    ideal_bp: Positive = declare_field(
        3.0, "Ideal BP", "Binding potential (no unit) for the ideal calibration."
    )
    ideal_kbol: Positive | None = declare_field(
        None,
        "Ideal Kbol",
        "Bolus-to-infusion ratio in minutes for the ideal calibration.",
        "min",
        default_text="bolus",
    )

    def __init__(self, **values: Any) -> None:
        normalized = {
            name: value.strip().lower() for name, value in values.items() if isinstance(value, str)
        }
        try:
            super().__init__(**values | normalized)
        except ValidationError as error:
            details = error.errors()
            name = details[0]["loc"][0]
            reasons = [
                detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
                for detail in details
                if detail["loc"][0] == name
            ]
            raise InputError(
                f"The setting {name} cannot be {str(values.get(str(name)))[:60]}: "
                f"{'; or '.join(dict.fromkeys(reasons))}."
            ) from None
        self._check_events()

    def _check_events(self) -> None:
        """Raise InputError if the fields that describe the events are inconsistent."""
        if self.contrast and self.contrast[0] == self.contrast[1]:
            raise InputError("The contrast needs two different events, as in 2-1.")
        # The challenge times may still be read from a scan's events.
        if not (count := len(self.challenges)):
            return
        for name in ("durations", "event_names", "response_curves"):
            if (values := getattr(self, name)) and len(values) not in (1, count):
                raise InputError(
                    f"The setting {name} has {len(values)} values, expected 1 or one for each "
                    f"challenge time ({count})."
                )
        check_event_times(self.challenges, self.event_durations)
        if self.contrast and max(self.contrast) > count:
            raise InputError(
                f"The contrast names event {max(self.contrast)}, but the number of events is "
                f"{count}."
            )

    @property
    def challenges(self) -> tuple[float, ...]:
        """The time of each event, in minutes after injection. Empty if `challenge` is unset."""
        if isinstance(self.challenge, tuple):
            return self.challenge
        return () if self.challenge is None else (self.challenge,)

    @property
    def first_challenge(self) -> float | None:
        return next(iter(self.challenges), None)

    @property
    def event_count(self) -> int:
        return max(len(self.challenges), 1)

    @property
    def event_durations(self) -> tuple[float, ...]:
        """The duration of each event in minutes, which is 0 for a brief one."""
        return ((self.durations or (0.0,)) * self.event_count)[: self.event_count]

    def select_event(self, event_index: int) -> Settings:
        """Return the settings of one event alone, with the explicit `onsets` nearest to it."""
        if self.event_count == 1:
            return self
        challenge = self.challenges[event_index]
        onsets = [onset for onset in self.onsets or () if self.find_event(onset) == event_index]
        fields = {
            name: [values[event_index % len(values)]]
            for name in ("durations", "event_names", "response_curves")
            if (values := getattr(self, name))
        }
        return self.changed(challenge=challenge, onsets=onsets or None, **fields)

    def find_event(self, time_min: float) -> int:
        """Return the index of the event whose challenge time is nearest to `time_min`."""
        distances = [abs(time_min - challenge) for challenge in self.challenges]
        return distances.index(min(distances)) if distances else 0

    @property
    def is_paper_test(self) -> bool:
        """Whether both t* and p_eff are given, so that all frames are fitted as they are."""
        return self.t_star != "auto" and self.p_eff != "scan"

    def changed(self, **values: Any) -> Settings:
        """Return a validated copy in which the given fields are replaced.

        A `challenge` with another number of events resets the fields that describe the old ones.
        """
        fields = self.model_dump()
        if "challenge" in values and self.challenges:
            count = len(Settings(challenge=values["challenge"]).challenges)
            if count not in (0, self.event_count):
                fields |= dict.fromkeys(_EVENT_FIELDS)
        return Settings(**(fields | values))

    def shift_to_challenge(self, challenge: float | tuple[float, ...] | None) -> Settings:
        """Return a copy with another `challenge`, and explicit `onsets` shifted along with it."""
        if self.onsets is None or self.challenge is None:
            return self.changed(challenge=challenge)
        onsets = []
        for index, new_challenge in enumerate(Settings(challenge=challenge).challenges):
            event = self.select_event(min(index, self.event_count - 1))
            shift = new_challenge - event.challenges[0]
            onsets += [round(onset + shift, 9) for onset in event.onsets or ()]
        return self.changed(challenge=challenge, onsets=[x for x in onsets if x >= 0] or None)

    def as_in_paper(self) -> Settings:
        """Return a copy with `PAPER_PRESET`, the analysis of Liu and Morris, applied."""
        return self.changed(**PAPER_PRESET)


def _build_setting_info(name: str, schema: dict[str, Any]) -> SettingInfo:
    """Combine the declaration of a field with the bounds in its JSON `schema`."""
    field = Settings.model_fields[name]
    extra: Any = field.json_schema_extra
    bounds = {
        key: bound for member in schema.get("anyOf", [schema]) for key, bound in member.items()
    }
    choices = extra.get("choices", {})
    metavar = "|".join(map(str, choices)) or (extra["unit"].isalpha() and extra["unit"].upper())
    return SettingInfo(
        label=schema["title"],
        description=schema["description"],
        unit=extra["unit"],
        default=field.default,
        default_text=extra.get("default_text", format_setting(field.default)),
        choices=choices,
        minimum=bounds.get("minimum", bounds.get("exclusiveMinimum")),
        maximum=bounds.get("maximum"),
        metavar=extra.get("metavar", metavar or "X"),
    )


SETTING_INFO = {
    name: _build_setting_info(name, schema)
    for name, schema in Settings.model_json_schema()["properties"].items()
}
