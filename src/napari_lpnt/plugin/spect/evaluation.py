"""Measurement, assessment and follow-up of the scans in the DaT SPECT dock, on a worker thread."""

from collections.abc import Sequence
from dataclasses import replace

from napari_lpnt.errors import USER_ERRORS, InputError, format_error
from napari_lpnt.plugin.spect.session import ScanEvaluation, ScanInputs
from napari_lpnt.spect.follow_up import Visit, compute_follow_up
from napari_lpnt.spect.measured import MeasuredScan
from napari_lpnt.spect.ratios import measure_ratios
from napari_lpnt.workflows.spect.scoring import Scorer


def evaluate_visits(inputs: Sequence[ScanInputs]) -> ScanEvaluation:
    """Measure and assess a scan and, if there are other visits, compute the follow-up.

    Parameters
    ----------
    inputs : sequence of ScanInputs
        The scan, followed by any other visits of the same person.

    Returns
    -------
    ScanEvaluation
        The completed stages of the first scan, and the message of any error in `USER_ERRORS`.
    """
    evaluation, *others = evaluations = list(map(_evaluate_scan, inputs))
    if not others:
        return evaluation
    try:
        selected_protocol, *other_protocols = {visit.scoring.protocol for visit in inputs}
        visits = [_build_visit(visit_evaluation) for visit_evaluation in evaluations]
        follow_up = compute_follow_up(visits, bool(selected_protocol) and not other_protocols)
    except USER_ERRORS as error:
        return replace(evaluation, follow_up_error=format_error(error))
    other_visits = tuple(other.measured for other in others if other.measured)
    return replace(evaluation, follow_up=follow_up, other_visits=other_visits)


def _evaluate_scan(inputs: ScanInputs) -> ScanEvaluation:
    measured, scoring = None, inputs.scoring
    try:
        measurement = measure_ratios(inputs.registered, inputs.regions)
        protocol = scoring.protocol or measurement.provenance.protocol
        provenance = replace(measurement.provenance, protocol=protocol)
        measurement = replace(measurement, age=scoring.age, sex=scoring.sex, provenance=provenance)
        measured = MeasuredScan(inputs.registered, inputs.regions, measurement)
        if model := scoring.model:
            calibration = scoring.calibration or None
            scorer = Scorer.from_options(model, scoring.rules, calibration, scoring.protocol)
            assessment = scorer.assess_scan(measurement, scoring.age)
            measured = replace(measured, assessment=assessment, model_description=model.description)
    except USER_ERRORS as error:
        return ScanEvaluation(measured, format_error(error))
    return ScanEvaluation(measured)


def _build_visit(evaluation: ScanEvaluation) -> Visit:
    if (measured := evaluation.measured) is None or evaluation.error_message:
        raise InputError(f"A scan of the follow-up has no result. {evaluation.error_message}")
    scan = measured.registered.scan
    age, date = measured.age, scan.acquisition_date
    return Visit(measured.measurement, age, date, measured.assessment, scan.source, age != scan.age)
