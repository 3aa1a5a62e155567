"""Options that the commands on DaT cohorts share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_lpnt.cli.spect import ReferenceChoice

if TYPE_CHECKING:
    from napari_lpnt.workflows.spect.samples import CohortFiles

CohortArgument = Annotated[
    Path,
    typer.Argument(
        metavar="COHORT", help="Table with subject, age, diagnosis, and scan or the four SBRs."
    ),
]
ModelOutput = Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")]
JoinOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--join",
        help="Another table with ages, diagnoses, sexes or protocols, by subject, PatientID or "
        "accession number. Repeatable.",
    ),
]
ReferenceOption = Annotated[
    ReferenceChoice | None,
    typer.Option(case_sensitive=False, help="For scans. Default: the table's, or occipital."),
]
SeedOption = Annotated[int, typer.Option(min=0, help="Seed of the cross-validation folds.")]
CohortCalibrations = Annotated[
    list[Path] | None,
    typer.Option("--calibration", help="A file from `lpnt phantom`. Repeat it for each protocol."),
]
AcceptOption = Annotated[
    list[str] | None,
    typer.Option(
        "--accept", metavar="SUBJECT", help="Keep this outlying control in the limits. Repeatable."
    ),
]
SexTermOption = Annotated[bool, typer.Option("--sex-term", help="Let the limits depend on sex.")]
SexOption = Annotated[
    str | None, typer.Option(help="F or M, for a model with a sex term. Default: the header's.")
]
ScanCalibration = Annotated[
    str | None,
    typer.Option(
        help="A file from `lpnt phantom`, or SLOPE,INTERCEPT of the line from these SBRs to the "
        "model's."
    ),
]
ProtocolOption = Annotated[
    str | None, typer.Option(help="The scans' camera and protocol, as the model names it.")
]


def build_cohort_files(
    cohort: Path,
    join: list[Path] | None,
    reference: ReferenceChoice | None,
    orientation: str | None,
    calibration: list[Path] | None,
    accept: list[str] | None,
    sex_term: bool,
    search: list[Path] | None,
) -> CohortFiles:
    """Convert the command-line options of the same names to `CohortFiles`."""
    from napari_lpnt.workflows.spect.samples import CohortFiles

    return CohortFiles(
        cohort,
        tuple(join or ()),
        reference.value if reference else None,
        orientation,
        tuple(calibration or ()),
        tuple(accept or ()),
        sex_term,
        tuple(search or ()),
    )
