"""`lpnt fit`, `lpnt fit-curves` and `lpnt calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_lpnt.cli.console import (
    AsJson,
    OutputDirectory,
    Overwrite,
    SearchDirectories,
    Threads,
    print_json,
    print_stderr,
    show_progress,
)
from napari_lpnt.cli.pet_options import (
    CALIBRATION_SETTINGS,
    CURVE_OPTIONS,
    CURVE_SETTINGS,
    IMAGE_OPTIONS,
    TIMING_OPTIONS,
    VOXELWISE_SETTINGS,
    AnatomicalOption,
    EventsOption,
    Labels,
    OptionValues,
    ResponseFileOption,
    Threshold,
    TrialTypesOption,
    build_settings,
    check_event_options,
    parse_mask_option,
    register_command,
)
from napari_lpnt.cli.pet_output import format_curve_results, format_results
from napari_lpnt.cli.rest_options import (
    NoRestOption,
    RestReferenceOption,
    RestScanOption,
    RestSeriesOption,
    RestTableOption,
    RestTimingOption,
    parse_rest_options,
)
from napari_lpnt.errors import InputError

if TYPE_CHECKING:
    from napari_lpnt.io.metadata.scan_options import ScanOptions

app = typer.Typer()

_MASK_HELP = "A mask or atlas on any grid, auto, or an automatic region such as grey-matter."


@register_command(app, VOXELWISE_SETTINGS, IMAGE_OPTIONS)
def fit(
    settings_overrides: OptionValues,
    scan_options: OptionValues,
    output_directory: OutputDirectory,
    pet: Annotated[
        list[Path] | None,
        typer.Argument(help="A dynamic scan in any format, or the runs of one injection."),
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="MASK", help=_MASK_HELP)] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="MASK", help=_MASK_HELP + " Or a table with its curve.")
    ] = None,
    target_labels: Labels = "",
    reference_labels: Labels = "",
    target_threshold: Threshold = None,
    reference_threshold: Threshold = None,
    events: EventsOption = None,
    trial_types: TrialTypesOption = "",
    response_file: ResponseFileOption = None,
    anatomical: AnatomicalOption = None,
    rest: RestScanOption = None,
    rest_timing: RestTimingOption = None,
    rest_series: RestSeriesOption = None,
    rest_reference: RestReferenceOption = None,
    no_rest: NoRestOption = False,
    detect: Annotated[
        int | None,
        typer.Option(metavar="VOXELS", help="Estimate the power to detect a release of this size."),
    ] = None,
    report: Annotated[
        bool | None,
        typer.Option(help="Write the HTML report. Default: unless both thresholds are fixed."),
    ] = None,
    search: SearchDirectories = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Fit lp-ntPET in every voxel of a scan, and find the clusters that show a release."""
    from napari_lpnt.io.pet.result_files import check_scan_output
    from napari_lpnt.io.pet.scan_results import get_result_stem, summarize_results
    from napari_lpnt.pet.analysis.power import estimate_power
    from napari_lpnt.workflows.pet.masks import MaskFile
    from napari_lpnt.workflows.pet.rerun import (
        check_inherited_challenge,
        find_recorded_rest,
        resolve_rerun_inputs,
    )
    from napari_lpnt.workflows.pet.scan import fit_scan

    for role, mask, labels, threshold in (
        ("target", target, target_labels, target_threshold),
        ("reference", reference, reference_labels, reference_threshold),
    ):
        if mask is None and (labels or threshold is not None):
            raise InputError(f"--{role}-labels and --{role}-threshold need --{role}.")
    check_event_options(settings_overrides, events, trial_types)
    settings = build_settings(settings_overrides)
    inputs = resolve_rerun_inputs(
        pet[0] if pet else None,
        parse_mask_option(target, target_labels, target_threshold),
        parse_mask_option(reference, reference_labels, reference_threshold),
        scan_options,
        settings_overrides.get("settings"),
        search or (),
    )
    run_paths = pet or [inputs.scan_path, *inputs.later_run_paths]
    if not ("challenge" in settings_overrides or events or trial_types):
        check_inherited_challenge(inputs, len(run_paths), settings)
    rest_arguments = parse_rest_options(
        rest or (), no_rest, rest_timing, rest_series, rest_reference
    ) or find_recorded_rest(
        settings_overrides.get("settings"), "scan", inputs.scan_path, search or ()
    )
    masks = [mask for mask in (inputs.target, inputs.reference) if isinstance(mask, MaskFile)]
    input_paths = [*run_paths, *(mask.path for mask in masks if not mask.is_auto)]
    input_paths += _list_option_files(inputs.options, settings_overrides)
    input_paths += filter(None, (anatomical, events, response_file))
    input_paths += rest_arguments.input_paths
    check_scan_output(output_directory, get_result_stem(inputs.scan_path), input_paths, overwrite)
    with show_progress() as progress:
        results = fit_scan(
            run_paths,
            inputs.target,
            inputs.reference,
            settings,
            inputs.options,
            events=events,
            trial_types=trial_types,
            response_file=response_file,
            anatomical=anatomical,
            rest=rest_arguments.paths or None,
            rest_options=rest_arguments.options,
            rest_reference=rest_arguments.reference_path,
            locate=inputs.previous.regions if inputs.previous else None,
            always_calibrate=bool(inputs.previous and inputs.previous.calibration),
            threads=threads,
            progress=progress,
        )
        analysis, summary = results.analysis, summarize_results(results)
        for index, view in enumerate(results.events if detect else ()):
            power_curve = estimate_power(
                view.analysis, view.threshold_result, detect or 0, progress=progress
            )
            event_summary = summary["events"][index] if results.event_results else summary
            event_summary["detection"] = {
                "occupancy": power_curve.occupancy.tolist(),
                "rate": power_curve.power.tolist(),
            }
            label = f"Event {index + 1}: " if results.event_results else ""
            summary["notes"].append(label + power_curve.summary)
        progress(1, "Writing")
        if report is None:
            report = analysis.calibration is not None
        results.save(output_directory, overwrite, report=report, threads=threads)
    if as_json:
        contrasts = {"contrast_table": results.contrasts} if results.contrasts else {}
        delta_bp = {"delta_bp_table": results.delta_bp} if results.delta_bp else {}
        return print_json(summary | {"cluster_table": results.clusters} | contrasts | delta_bp)
    for message in summary["notes"]:
        print_stderr(message)
    print(format_results(results), f"Results are in {output_directory}.", sep="\n")


def _list_option_files(options: ScanOptions, settings_overrides: OptionValues) -> list[Path]:
    """Return the timing file and the weights file, where the options name them."""
    weights_path = Path(settings_overrides.get("weights", ""))
    return [
        path for path in (options.timing, weights_path) if isinstance(path, Path) and path.is_file()
    ]


@register_command(app, CURVE_SETTINGS, CURVE_OPTIONS)
def fit_curves(
    settings_overrides: OptionValues,
    scan_options: OptionValues,
    table: Annotated[Path, typer.Argument(help="Curves: TSV, CSV, xlsx, PMOD .tac or Turku .dft.")],
    output_directory: OutputDirectory,
    reference: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The reference region's curve.")
    ] = None,
    events: EventsOption = None,
    trial_types: TrialTypesOption = "",
    response_file: ResponseFileOption = None,
    rest: RestTableOption = None,
    rest_timing: RestTimingOption = None,
    no_rest: NoRestOption = False,
    threads: Threads = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Fit and test every regional curve in a table."""
    from napari_lpnt.io.output_guard import ResultKind
    from napari_lpnt.io.pet.result_files import check_scan_output
    from napari_lpnt.io.pet.scan_results import get_result_stem
    from napari_lpnt.workflows.pet import tacs
    from napari_lpnt.workflows.pet.rerun import find_recorded_rest, resolve_curve_rerun_inputs

    check_event_options(settings_overrides, events, trial_types)
    settings = build_settings(settings_overrides)
    reference, options = resolve_curve_rerun_inputs(
        table, reference, scan_options, settings_overrides.get("settings")
    )
    input_paths = [table, events, response_file, *_list_option_files(options, settings_overrides)]
    rest_arguments = parse_rest_options(
        [rest] if rest else [], no_rest, rest_timing
    ) or find_recorded_rest(settings_overrides.get("settings"), "curves", table)
    input_paths += rest_arguments.input_paths
    check_scan_output(
        output_directory, get_result_stem(table), input_paths, overwrite, ResultKind.PET_CURVES
    )
    with show_progress() as progress:
        results = tacs.fit_curves(
            table,
            reference,
            settings,
            options,
            events=events,
            trial_types=trial_types,
            response_file=response_file,
            rest=next(iter(rest_arguments.paths), None),
            rest_options=rest_arguments.options,
            threads=threads,
            progress=progress,
        )
    results.save(output_directory, overwrite)
    if as_json:
        return print_json(results.table)
    for note in results.notes:
        print_stderr(note)
    for region, message in dict.fromkeys(
        zip(results.table["region"], results.table["note"], strict=True)
    ):
        if message:
            print_stderr(f"{region}: {message}")
    print(format_curve_results(results), f"Results are in {output_directory}.", sep="\n")


@register_command(app, CALIBRATION_SETTINGS, TIMING_OPTIONS)
def calibrate(
    settings_overrides: OptionValues,
    scan_options: OptionValues,
    curve_count: Annotated[
        int, typer.Option("--curves", min=100, max=10**7, help="Null curves to simulate.")
    ] = 50_000,
    plot_path: Annotated[
        Path | None,
        typer.Option(
            "--plot", metavar="FILE", help="Plot the rate and p_eff by library size (.png or .svg)."
        ),
    ] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Find the paper's ideal p_eff for your frames and library."""
    from napari_lpnt.io.metadata.acquisition import Acquisition
    from napari_lpnt.io.metadata.frame_timing import apply_scan_options
    from napari_lpnt.io.metadata.scan_options import ScanOptions
    from napari_lpnt.pet.inference.ideal_calibration import (
        calibrate_library_sizes,
        compute_ideal_calibration,
    )
    from napari_lpnt.pet.tracers import apply_tracer_kinetics, require_tracer

    options = ScanOptions().replace_fields(**scan_options)
    settings = build_settings(settings_overrides)
    if options.tracer:
        settings = apply_tracer_kinetics(settings, require_tracer(options.tracer).name)
    if options.timing is None:
        raise InputError("Give the frames with --timing: a file, or a schedule like 10x60, 27x180.")
    if plot_path and plot_path.suffix.lower() not in (".png", ".svg"):
        raise InputError(f"--plot {plot_path} must end in .png or .svg.")
    timing_path = Path(scan_options["timing"])
    acquisition = apply_scan_options(options, Acquisition(), timing_path, None)
    frames = acquisition.require_frames(timing_path)
    calibration = compute_ideal_calibration(frames, settings, curve_count=curve_count)
    if plot_path:
        from napari_lpnt.io.output_guard import OutputGuard, ResultKind
        from napari_lpnt.report.calibration import plot_library_sizes

        guard = OutputGuard(
            ResultKind.FILE, _list_option_files(options, settings_overrides), overwrite
        )
        with guard.write_file(plot_path) as staging_path:
            calibrations = calibrate_library_sizes(frames, settings, curve_count=curve_count)
            plot_library_sizes(calibrations).savefig(staging_path, dpi=150)
    if as_json:
        return print_json(
            {
                "n_bases": calibration.n_bases,
                "p_eff": calibration.p_eff,
                "p_eff_error": calibration.p_eff_error,
                "fpr_at_7": calibration.fpr_at_7,
                "fpr_at_7_error": calibration.fpr_at_7_error,
            }
        )
    print(
        f"{calibration.n_bases} bases, {curve_count} simulated ideal curves. "
        "Real data give more false positives."
    )
    for metric, p_eff in calibration.p_eff.items():
        print(
            f"{metric:>5}: p_eff {p_eff:.2f} ± {calibration.p_eff_error[metric]:.2f} for a rate of "
            f"{settings.rate:.1%}; p = 7 gives {calibration.fpr_at_7[metric]:.2%} "
            f"± {calibration.fpr_at_7_error[metric]:.2%}"
        )
