"""The designs that a plan compares, and the assumptions that they share.

`PlanOptions` declares each field's default, range and help text, for the command line and the dock.
"""

from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from napari_lpnt.errors import InputError
from napari_lpnt.pet.setting_fields import parse_number_list
from napari_lpnt.pet.settings import SETTING_INFO
from napari_lpnt.pet.tracers import TRACER_NAMES, require_tracer

# Stands for a bolus without infusion, whose ratio of bolus dose to infusion rate is infinite.
BOLUS = float("inf")
MAX_TARGET_VOXEL_COUNT = 200_000


def _parse_numbers(value: Any) -> tuple[Any, ...]:
    """Flatten a number, a text such as "10, 20%" or "10:40:10", or a sequence of those."""
    if isinstance(value, str):
        return parse_number_list(value.replace("%", " "))
    if isinstance(value, Real):
        return (value,)
    if not hasattr(value, "__iter__"):
        raise ValueError("expected a number or a list of numbers")
    return tuple(number for item in value for number in _parse_numbers(item))


def _parse_kbol(value: Any) -> tuple[Any, ...]:
    """Parse as `_parse_numbers` does, with "bolus" or None for `BOLUS`."""
    if value is None or (isinstance(value, str) and value.strip().lower() == "bolus"):
        return (BOLUS,)
    if isinstance(value, str) and len(terms := value.replace(",", " ").split()) > 1:
        value = terms if "bolus" in value.lower() else value
    if isinstance(value, list | tuple):
        return tuple(number for item in value for number in _parse_kbol(item))
    return _parse_numbers(value)


def _list_timings(value: Any) -> tuple[Any, ...]:
    timings = tuple(value) if isinstance(value, list | tuple) else (value,)
    return tuple(
        str(timing).strip() if isinstance(timing, str | Path) else timing for timing in timings
    )


_Unique = AfterValidator(lambda values: tuple(dict.fromkeys(values)))
type _List[Item] = Annotated[
    tuple[Item, ...], Field(min_length=1), BeforeValidator(_parse_numbers), _Unique
]


class PlanOptions(BaseModel):
    """Validated inputs of a plan. Each combination of the values of the tuples is one design.

    A tuple may be passed as one number, or as text such as "10,20" or "10:40:10".

    Raises
    ------
    InputError
        If a field is unknown or missing, or its value is out of range.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    tracer: Annotated[str, AfterValidator(lambda name: require_tracer(name).name)] = Field(
        "raclopride", title="Tracer", description=f"One of: {TRACER_NAMES}."
    )
    timing: Annotated[
        tuple[Any, ...], Field(min_length=1), BeforeValidator(_list_timings), _Unique
    ] = Field(
        title="Frame schedule",
        description="A schedule in seconds, such as 10x60,27x180, or a timing file.",
    )
    challenge: _List[float] = Field(
        title="Challenge (min)",
        description="Minutes after injection. Each value is an alternative, not a further event.",
    )
    kbol: Annotated[
        tuple[Annotated[float, Field(ge=1, allow_inf_nan=True)], ...],
        Field(min_length=1),
        BeforeValidator(_parse_kbol),
        _Unique,
    ] = Field(
        (BOLUS,),
        title="Kbol (min)",
        description="bolus, or the bolus dose over the infusion rate in minutes, as in bolus,105.",
    )
    noise: _List[Annotated[float, Field(ge=1, le=200)]] = Field(
        (15.0,),
        title="Noise (%)",
        description="A voxel's SD over its activity in percent, both averaged over the frames of "
        "the first schedule and Kbol. The others get the same scanner and dose.",
    )
    occupancy: _List[Annotated[float, Field(ge=0, le=95)]] = Field(
        (5.0, 10.0, 15.0, 20.0, 30.0, 40.0),
        title="Peak occupancy (%)",
        description="The release's peak fall in binding potential, in percent.",
    )
    voxels: _List[Annotated[int, Field(ge=1)]] = Field(
        (100,), title="Voxels with release", description="The size of the release, in voxels."
    )
    subjects: Annotated[
        tuple[Annotated[int, Field(ge=3, le=200)], ...], BeforeValidator(_parse_numbers), _Unique
    ] = Field(
        (),
        title="Subjects",
        description="Subjects in a paired study, or in each of two groups. The power is then that "
        "of lpnt group.",
    )
    group_design: Literal["paired", "two-sample"] = Field(
        "paired",
        title="Group design",
        description="paired: a task and a rest scan of each subject. two-sample: one scan each, "
        "and no release in the second group.",
    )
    subject_cv: float = Field(
        50.0,
        ge=0,
        le=300,
        title="Variation between subjects (%)",
        description="The SD of the release between subjects, in percent of its mean.",
    )

    target_voxels: int = Field(
        2500,
        ge=30,
        le=MAX_TARGET_VOXEL_COUNT,
        title="Target voxels",
        description="The size of the target mask. If unset, a tracer whose automatic target "
        "includes the cortex gets 900 mL.",
    )
    voxel_size: float = Field(
        2.0, ge=1, le=8, title="Voxel size (mm)", description="The edge of a voxel, in mm."
    )
    noise_fwhm: float = Field(
        3.0,
        ge=0,
        le=15,
        title="Noise smoothness (mm)",
        description="FWHM in mm of the kernel that correlates the noise. 0 is white noise.",
    )
    bp: float | None = Field(
        None,
        ge=0.1,
        le=50,
        title="Binding potential",
        description="The target's BPND. Default: the tracer's.",
    )
    delay: float = Field(
        0.0,
        ge=0,
        title="Delay (min)",
        description="Minutes from the challenge to the release's onset.",
    )
    rise: float = Field(
        9.0, ge=0.5, le=600, title="Rise time (min)", description="Minutes from onset to peak."
    )
    alpha: float = Field(
        1.0, ge=0.01, le=50, title="Sharpness α", description="The release's sharpness."
    )

    rate: float = Field(
        SETTING_INFO["rate"].default, title="False-positive rate", description="As in lpnt fit."
    )
    pool_fwhm: float = Field(
        SETTING_INFO["pool_fwhm"].default, title="Pooling (mm)", description="As in lpnt fit."
    )
    scans: int = Field(
        20,
        ge=4,
        le=1000,
        title="Simulated scans",
        description="Simulated scans per design. Four times as many halve the standard error. "
        "The 900 mL target gets 4 if unset.",
    )
    seed: int = Field(0, ge=0, title="Seed", description="The same seed gives the same result.")

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            detail = error.errors()[0]
            name, reason = str(detail["loc"][0]), detail["msg"].removeprefix("Value error, ")
            if detail["type"] == "missing":
                raise InputError(f"The plan needs a value for {name}.") from None
            field = PlanOptions.model_fields.get(name)
            raise InputError(
                f"{name} cannot be {detail['input']!s:.60}: "
                f"{reason.removeprefix('Input ').rstrip('.')}."
                + (f" {field.description}" if field and name != "tracer" else "")
            ) from None
        if max(self.voxels) > self.target_voxels:
            raise InputError(
                f"voxels is {max(self.voxels)}, but the target has only {self.target_voxels}. "
                "Reduce the release, or enlarge the target (--target-voxels)."
            )
