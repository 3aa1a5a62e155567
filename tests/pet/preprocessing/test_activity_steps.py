import numpy as np
import pytest
from pet_cases import STRONG

from napari_lpnt.errors import InputError
from napari_lpnt.imaging.frames import Frames
from napari_lpnt.imaging.isotopes import HALF_LIFE_MIN
from napari_lpnt.pet.preprocessing.activity_steps import compute_step_corrections
from napari_lpnt.simulate.kinetics import PAPER_FRAMES, Experiment

IS_LATE = PAPER_FRAMES.start >= 52


def simulate_curves(frames=PAPER_FRAMES):
    experiment = Experiment(frames)
    curves = np.array([experiment.simulate_srtm(release=STRONG), experiment.simulate_reference()])
    return curves * np.random.default_rng(0).normal(1, 0.01, curves.shape)


@pytest.mark.parametrize(
    "schedule", ["10x60, 27x180", "6x30, 29x180", "4x15, 4x60, 17x300", "6x30, 3x60, 2x120, 16x300"]
)
def test_compute_step_corrections_divides_only_counts_by_duration(schedule):
    frames = Frames.from_schedule(schedule)
    curves = simulate_curves(frames)
    assert compute_step_corrections(frames, curves, "C11")[1] == ()
    factors, notes = compute_step_corrections(frames, curves * frames.duration * 60, "C11")
    assert factors * frames.duration * 60 == pytest.approx(1)
    assert [note.code for note in notes] == ["counts_divided_by_duration"]


@pytest.mark.parametrize("isotope", ["C11", "F18"])
@pytest.mark.parametrize("starts_min", [[52], [40, 70]])
@pytest.mark.parametrize("gap_min", [0, 12])
def test_compute_step_corrections_restores_decay_time_of_each_run(isotope, starts_min, gap_min):
    start = PAPER_FRAMES.start
    frames = PAPER_FRAMES[(start < starts_min[0] - gap_min) | (start >= starts_min[0])]
    run_starts = np.searchsorted(frames.start, starts_min)
    decay_time_min = np.r_[0, starts_min][np.searchsorted(starts_min, frames.start, "right")]
    expected = 2 ** (decay_time_min / HALF_LIFE_MIN[isotope])
    curves = simulate_curves(frames) / expected
    factors, notes = compute_step_corrections(frames, curves, isotope, run_starts.tolist())
    assert factors == pytest.approx(expected)
    assert [note.code for note in notes] == ["run_decay_rescaled"] * len(starts_min)


def test_compute_step_corrections_converts_run_in_another_unit():
    expected = np.where(IS_LATE, 1000, 1)
    factors, _ = compute_step_corrections(PAPER_FRAMES, simulate_curves() / expected, "C11")
    assert factors == pytest.approx(expected)


@pytest.mark.parametrize("scale", [0.5, 2, 2 ** (-PAPER_FRAMES.mid / 20.364)])
def test_compute_step_corrections_unexplained_step_raises_with_frame(scale):
    with pytest.raises(InputError, match=r"frame 25 \(52 min\)"):
        compute_step_corrections(
            PAPER_FRAMES, simulate_curves() * np.where(IS_LATE, scale, 1), "C11"
        )


@pytest.mark.parametrize("index", [9, 10, 11, 24, 35, 36])
@pytest.mark.parametrize("scale", [0, 0.17, 0.5, 3, np.nan])
def test_compute_step_corrections_ignores_isolated_frame(index, scale):
    curves = simulate_curves()
    curves[:, index] *= scale
    assert compute_step_corrections(PAPER_FRAMES, curves, "C11")[1] == ()


def test_compute_step_corrections_small_or_regional_step_is_not_rescaled():
    for scales, expected_codes in (([[0.9], [0.9]], []), ([[0.68], [0.5]], ["activity_step"])):
        curves = simulate_curves() * np.where(IS_LATE, scales, 1)
        factors, notes = compute_step_corrections(PAPER_FRAMES, curves, "C11")
        assert (factors == 1).all()
        assert [note.code for note in notes] == expected_codes


@pytest.mark.parametrize("start_min", [34, 52])
@pytest.mark.parametrize("is_corrected", [True, False])
def test_compute_step_corrections_f18_run_without_header_raises(start_min, is_corrected):
    scales = 2 ** (-(start_min if is_corrected else PAPER_FRAMES.mid) / HALF_LIFE_MIN["F18"])
    curves = simulate_curves() * np.where(PAPER_FRAMES.start >= start_min, scales, 1)
    with pytest.raises(InputError, match=rf"\({start_min} min\).*ImageDecayCorrectionTime"):
        compute_step_corrections(PAPER_FRAMES, curves, "F18")


def test_compute_step_corrections_noise_is_not_a_step():
    frames, rng = Frames.from_schedule("90x60"), np.random.default_rng(0)
    for _ in range(20):
        curve = np.exp(-frames.mid / 60 + 0.1 * rng.standard_normal(90))
        factors, notes = compute_step_corrections(frames, np.array([curve, curve]), "C11")
        assert (factors == 1).all() and notes == ()
