"""`lpnt train`, `lpnt normals`, `lpnt phantom` and `lpnt compare`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_lpnt.cli import scoring
from napari_lpnt.cli.cohort_options import (
    AcceptOption,
    CohortArgument,
    CohortCalibrations,
    JoinOption,
    ModelOutput,
    ReferenceOption,
    SeedOption,
    SexTermOption,
    build_cohort_files,
)
from napari_lpnt.cli.console import (
    AsJson,
    Orientation,
    OutputDirectory,
    Overwrite,
    SearchDirectories,
    Threads,
    print_json,
    print_stderr,
    show_progress,
)
from napari_lpnt.errors import InputError
from napari_lpnt.spect.methods import parse_method_names

app = typer.Typer()
app.add_typer(scoring.app)


@app.command()
def train(
    cohort: CohortArgument,
    output: ModelOutput,
    method: Annotated[
        str | None, typer.Option(help="SQ1 to SQ18, or ML1 to ML13. Default: a normal database.")
    ] = None,
    join: JoinOption = None,
    calibration: CohortCalibrations = None,
    accept: AcceptOption = None,
    sex_term: SexTermOption = False,
    reference: ReferenceOption = None,
    orientation: Orientation = None,
    search: SearchDirectories = None,
    seed: SeedOption = 0,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Build a normal database, or train a rule or classifier, from a DaT cohort."""
    from napari_lpnt.io.output_guard import OutputGuard, ResultKind
    from napari_lpnt.io.spect.model_file import write_model
    from napari_lpnt.workflows.spect.training import train_from_table

    files = build_cohort_files(
        cohort, join, reference, orientation, calibration, accept, sex_term, search
    )
    inputs = files.list_inputs()
    OutputGuard(ResultKind.DAT_MODEL, inputs, overwrite).check_file(output)
    with show_progress() as progress:
        model, notes = train_from_table(
            files, method, seed=seed, threads=threads, progress=progress
        )
    write_model(output, model, overwrite, inputs)
    print(*model.description, *model.protocol_summaries, sep="\n")
    for note in notes:
        print_stderr(note)
    print_stderr(f"Wrote {output}.")


@app.command()
def normals(
    output: ModelOutput,
    method: Annotated[
        str,
        typer.Option(help="southampton, or the software that a table's 'regions' column names."),
    ],
    citation: Annotated[str, typer.Option(help="The publication. Every report shows it.")],
    calibrated: Annotated[
        bool,
        typer.Option(
            "--calibrated/--uncalibrated", help="Whether its SBRs are phantom-calibrated."
        ),
    ],
    slope: Annotated[float | None, typer.Option(help="Change of the SBR per year.")] = None,
    intercept: Annotated[float | None, typer.Option(help="The SBR at age 0.")] = None,
    sd: Annotated[float | None, typer.Option(help="The controls' SD about the line.")] = None,
    region: Annotated[
        str | None, typer.Option(help="As in putamen. Not for the Southampton method.")
    ] = None,
    lines: Annotated[
        Path | None,
        typer.Option(help="For several lines: a table with slope, intercept, sd, region and sex."),
    ] = None,
    age_range: Annotated[
        tuple[float, float] | None, typer.Option(help="The youngest and oldest control's age.")
    ] = None,
    reference: Annotated[
        str, typer.Option(help="The reference region, as a table's 'reference' column names it.")
    ] = "occipital",
    overwrite: Overwrite = False,
) -> None:
    """Define a DaT normal database from a published slope, intercept and SD."""
    from napari_lpnt.io.spect.model_file import write_model
    from napari_lpnt.io.spect.published_table import read_published_lines
    from napari_lpnt.spect.model import DatModel
    from napari_lpnt.spect.published import SOUTHAMPTON, PublishedLine, PublishedNormals

    method = method.strip().lower()
    region = (region or (SOUTHAMPTON if method == SOUTHAMPTON else "")).lower()
    if lines and slope is intercept is sd is None:
        published_lines = read_published_lines(lines, region)
    elif lines or slope is None or intercept is None or sd is None or not region:
        raise InputError(
            "Give --slope, --intercept, --sd and, except for the Southampton method, --region; or "
            "give a table of them (--lines)."
        )
    else:
        published_lines = (PublishedLine(region, slope, intercept, sd),)
    published = PublishedNormals(citation, method, published_lines, calibrated, age_range)
    model = DatModel.from_published(published, reference.lower())
    write_model(output, model, overwrite, [lines])
    print(*model.description, sep="\n")
    print_stderr(f"Wrote {output}.")


@app.command()
def phantom(
    table: Annotated[
        Path, typer.Argument(metavar="TABLE", help="Table with scan and filling_ratio columns.")
    ],
    output: OutputDirectory,
    reference: ReferenceOption = None,
    orientation: Orientation = None,
    search: SearchDirectories = None,
    overwrite: Overwrite = False,
) -> None:
    """Calibrate a camera from scans of a striatal phantom with known filling ratios."""
    from napari_lpnt.io.spect.calibration_file import CALIBRATION_NAME
    from napari_lpnt.workflows.spect.phantom import calibrate_camera

    with show_progress() as progress:
        calibration = calibrate_camera(
            table,
            output,
            reference=reference.value if reference else "occipital",
            orientation=orientation,
            search_directories=tuple(search or ()),
            overwrite=overwrite,
            progress=progress,
        )
    for region, line in calibration.lines.items():
        print(f"{region.replace('_', ' ').capitalize()}: true SBR = {line.description}")
    print_stderr(f"Wrote {output / CALIBRATION_NAME}. See {output / 'calibration.png'}.")


@app.command()
def compare(
    cohort: CohortArgument,
    output: OutputDirectory,
    repeats: Annotated[int, typer.Option(help="Repeats of the 10-fold cross-validation.")] = 10,
    methods: Annotated[
        str, typer.Option(help="As in SQ1,ML12. Default: all that the table allows.")
    ] = "",
    join: JoinOption = None,
    calibration: CohortCalibrations = None,
    accept: AcceptOption = None,
    sex_term: SexTermOption = False,
    reference: ReferenceOption = None,
    orientation: Orientation = None,
    search: SearchDirectories = None,
    seed: SeedOption = 0,
    threads: Threads = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Compare rules and classifiers by nested cross-validation. Run it again to resume."""
    from napari_lpnt.workflows.spect.comparison import compare_methods

    files = build_cohort_files(
        cohort, join, reference, orientation, calibration, accept, sex_term, search
    )
    with show_progress() as progress:
        comparison = compare_methods(
            files,
            output,
            parse_method_names(methods),
            repeats,
            seed=seed,
            overwrite=overwrite,
            threads=threads,
            progress=progress,
            on_message=print_stderr,
        )
    if as_json:
        print_json(comparison.summary)
    else:
        metrics = ("accuracy", "sensitivity", "specificity")
        print("method", *(f"{metric:<11}" for metric in metrics), "description", sep="  ")
        for row in comparison.summary:
            cells = (f"{row[metric]:.2f} ± {row[f'{metric}_sd']:.2f}" for metric in metrics)
            print(f"{row['method']:<6}", *cells, row["description"], sep="  ")
    for note in comparison.notes:
        print_stderr(note)
    print_stderr(f"See {output / 'report.html'}.")
