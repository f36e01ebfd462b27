import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from bids_brainode.signal.filtering import band_pass, is_low_passed, resample
from bids_brainode.signal.resampling import interpolate, measured_share, native_grid, target_grid
from bids_brainode.timeseries import share_present
from tests.studies import made_up_series


def wave(hertz, times):
    return np.sin(2 * np.pi * hertz * times)[:, None]


@pytest.mark.parametrize(("hertz", "gain"), [(0.001, 0), (0.01, 0.5), (0.0283, 1), (0.08, 0.5), (0.3, 0)])
def test_band_pass_has_a_butterworths_gain_and_no_delay(hertz, gain):
    signal = wave(hertz, np.arange(6000.0))
    np.testing.assert_allclose(band_pass(signal, 1)[2000:4000], gain * signal[2000:4000], atol=0.01)


def test_an_edge_beyond_the_nyquist_frequency_is_off():
    signal = made_up_series()
    np.testing.assert_array_equal(band_pass(signal, 8, 0, 0.08), signal)


def test_slowing_the_rate_keeps_slow_waves_in_time_and_folds_nothing_onto_them():
    times = 0.35 + 0.72 * np.arange(1000)
    target = target_grid(times, 2)
    assert target[0] == 2 and target[-1] == 718
    moved = resample(wave(0.05, times) + wave(0.45, times), times, target)
    np.testing.assert_allclose(moved[20:-20], wave(0.05, target)[20:-20], atol=0.01)


def test_a_regular_runs_grid_is_its_own_times():
    times = 0.35 + 0.72 * np.arange(1200)
    np.testing.assert_allclose(native_grid(times, 0.72), times)


def test_measured_share_is_the_overlap_with_kept_volumes():
    denoised, acquired = np.array([[1, 1, np.nan, 1, 1, 1, 1.0]]).T, np.arange(7.0)
    assert measured_share(share_present(denoised), acquired, 1, acquired).tolist() == [1, 1, 0, 1, 1, 1, 1]
    assert measured_share(share_present(denoised), acquired, 1, acquired[::2]).tolist() == [1, 0.5, 1, 1]


def test_fills_match_numpy_and_scipy_and_hold_still_beyond_the_ends():
    times, values = np.arange(20.0), made_up_series(volumes=20)[:, :2]
    values[[0, 1, 7, 8, 19], 0], values[:, 1] = np.nan, np.nan
    seen = ~np.isnan(values[:, 0])
    line, spline = (interpolate(values, times, times, method) for method in ("linear", "spline"))
    np.testing.assert_allclose(line[:, 0], np.interp(times, times[seen], values[seen, 0]))
    np.testing.assert_allclose(spline[:, 0], CubicSpline(times[seen], values[seen, 0])(times.clip(2, 18)))
    assert np.isnan(line[:, 1]).all()


@pytest.mark.parametrize("tr", [0.72, 2, 3])
def test_low_passed_series_are_recognised_despite_gaps(tr):
    signals = made_up_series(volumes=300, tr=tr)
    gaps = np.where(np.arange(300) % 40 < 4, np.nan, 0)[:, None]
    assert not is_low_passed(signals + gaps, tr)
    assert not is_low_passed(band_pass(signals, tr, 0.01, 0) + gaps, tr)
    assert is_low_passed(band_pass(signals, tr) + gaps, tr)


@pytest.mark.parametrize(("cohort", "tr", "expected"), [("abide", 2, False), ("hcp", 0.72, False), ("adhd", 2.5, True)])
def test_real_cohorts_are_told_apart(shared_data, cohort, tr, expected):
    with np.load(shared_data / cohort / "series.npz") as stored:
        runs = [stored[name].astype(float) for name in stored.files[::40]]
    assert {is_low_passed(run[:, run.std(0) > 0], tr) for run in runs} == {expected}
