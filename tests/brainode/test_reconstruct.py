"""What `reconstruct` promises, with the bundled weights."""

import numpy as np
import pytest
import torch

from bids_brainode import reconstruct
from bids_brainode.brainode.inference import self_check
from bids_brainode.brainode.model import load_model
from bids_brainode.errors import InputError
from bids_brainode.settings import BUNDLED
from bids_brainode.signal.filtering import band_pass
from bids_brainode.signal.resampling import interpolate

WEIGHTS = BUNDLED / "brainode.safetensors"


def rms(values):
    return np.sqrt(np.mean(values**2))


def without(signals, hidden):
    shown = signals.copy()
    shown[hidden] = np.nan
    return shown


def a_fifth(*shape):
    return np.random.default_rng(1).random(shape) < 0.2


def waves(times):
    """Sixty sums of two sinusoids, at shared (samples,) or per-region (samples, 60) times."""
    rng = np.random.default_rng(0)
    hertz, phase = rng.uniform(0.01, 0.08, (2, 1, 60)), rng.uniform(0, 7, (2, 1, 60))
    return np.sin(2 * np.pi * hertz * times.reshape(len(times), -1) + phase).sum(0)


def test_measured_samples_come_back_unchanged(simulate):
    signals, times = simulate()
    hidden = a_fifth(*signals.shape) | a_fifth(len(signals))[:, None]
    shown = without(signals, hidden)
    result = reconstruct(shown, times, times)
    assert np.array_equal(result.mean[~hidden], signals[~hidden])
    assert np.array_equal(result.sd > 0, hidden)
    assert np.array_equal(np.isnan(shown), hidden)


@pytest.mark.parametrize(("regions", "tr"), [(50, 0.4), (50, 3.5), (200, 2.0), (1000, 1.0)])
def test_nears_the_best_possible_fill_with_honest_intervals(simulate, regions, tr):
    signals, times = simulate(200, regions, tr)
    hidden = np.arange(200) % 7 == 3
    result = reconstruct(without(signals, hidden), times, times[hidden])
    # Someone who knew the networks' signals just before and after each gap would be left with this error.
    memory = np.exp(-tr / 6)
    best = np.sqrt(((1 - memory**2) / (1 + memory**2) + 0.36) / 1.36)
    errors = result.mean - signals[hidden]
    assert 0.9 * best < rms(errors) < 1.13 * best
    assert 0.85 < np.mean(np.abs(errors) < 1.645 * result.sd) < 0.95


def test_a_single_cell_is_read_from_the_other_regions(simulate):
    signals, times = simulate()
    hidden = a_fifth(*signals.shape)
    result = reconstruct(without(signals, hidden), times, times)
    errors = (result.mean - signals)[hidden]
    assert rms(errors) < 1.2 * 0.6 / np.sqrt(1.36)  # the region's own noise
    assert 0.85 < np.mean(np.abs(errors) < 1.645 * result.sd[hidden]) < 0.95


def test_white_noise_is_filled_with_its_mean():
    signals, times, hidden = np.random.default_rng(0).normal(size=(200, 100)), 2.0 * np.arange(200), a_fifth(200)
    result = reconstruct(without(signals, hidden), times, times[hidden])
    assert rms(result.mean - signals[hidden]) < 1.03 * rms(signals[hidden])


def test_shared_fast_noise_is_not_pushed_into_the_pass_band(simulate):
    shifts = []
    for seed in range(8):
        signals, times = simulate(200, seed=seed)
        rng = np.random.default_rng(seed)
        signals += band_pass(rng.normal(size=(200, 1)), 2.0, 0.13, 0) * 1.2
        filled = reconstruct(without(signals, rng.random(200) < 0.3), times, times).mean
        shifts.append(np.mean(np.corrcoef(band_pass(filled, 2.0).T) - np.corrcoef(band_pass(signals, 2.0).T)))
    assert np.mean(shifts) < 0.06


def test_a_region_that_drops_out_keeps_an_honest_interval(simulate):
    inside = []
    for seed in range(4):
        signals, times = simulate(200, seed=seed)
        hidden = np.s_[25:, :5]
        result = reconstruct(without(signals, hidden), times, times)
        inside.append(np.mean((np.abs(result.mean - signals) < 1.645 * result.sd)[hidden]))
    assert np.mean(inside) > 0.85


@pytest.mark.parametrize("kind", ["upsampled", "irregular", "clustered", "slice timing", "jitter", "two clocks"])
def test_smooth_signals_are_recovered_between_their_samples(kind):
    rng, grid = np.random.default_rng(0), 2.0 * np.arange(150)
    times = {
        "upsampled": grid,
        "irregular": np.cumsum(rng.uniform(0.5, 3.5, 160)),
        "clustered": np.cumsum(np.tile([0.5, 0.5, 5], 50)),
        "slice timing": grid[:, None] + rng.uniform(-0.9, 0.9, 60),
        "jitter": grid[:, None] + rng.uniform(-0.3, 0.3, (150, 60)),
        "two clocks": grid[:, None] + np.arange(60) % 2,
    }[kind]
    queries = np.arange(10.25, 280, 1.5)
    assert rms(reconstruct(waves(times), times, queries).mean - waves(queries)) < 0.06


def test_equivalent_descriptions_of_a_run_agree(simulate):
    signals, times = simulate()
    hidden = a_fifth(len(signals))
    shown = without(signals, hidden)
    expected = reconstruct(shown, times, times).mean
    assert np.array_equal(reconstruct(shown, times, times).mean, expected)
    per_region = np.where(np.isnan(shown), np.nan, times[:, None])
    for same in (
        reconstruct(signals[~hidden], times[~hidden], times).mean,
        reconstruct(shown, per_region, times).mean,
        reconstruct(shown, times + 1.7e9, times + 1.7e9).mean,
        reconstruct(shown, times, times[::-1]).mean[::-1],
        reconstruct(shown[:, ::-1], times, times).mean[:, ::-1],
        reconstruct(shown, times, np.append(times, times + 0.5)).mean[: len(times)],
    ):
        np.testing.assert_allclose(same, expected, atol=2e-3)


def test_results_are_in_the_units_of_the_signals(simulate):
    signals, times = simulate()
    shown, scale = without(signals, a_fifth(len(signals))), np.logspace(-6, 6, 50)
    plain, scaled = reconstruct(shown, times, times), reconstruct((shown + 1000) * scale, times, times)
    np.testing.assert_allclose(scaled.mean / scale - 1000, plain.mean, atol=1e-3)
    np.testing.assert_allclose(scaled.sd / scale, plain.sd, atol=1e-3)


def test_regions_with_little_or_no_data_are_not_invented(simulate):
    signals, times = simulate()
    signals[:, 0], signals[:, 1], signals[3:, 2], signals[70] = np.nan, 0.1, np.nan, np.nan
    result = reconstruct(signals, times, times[70:71], np.random.default_rng(0).uniform(-40, 40, (50, 3)))
    assert np.isnan(result.mean[0, 0]) and np.isnan(result.sd[0, 0])
    assert result.mean[0, 1] == 0.1 and np.isnan(result.sd[0, 1])
    assert result.mean[0, 2] == pytest.approx(signals[:3, 2].mean())
    assert result.sd[0, 2] > signals[:3, 2].std()
    assert np.isfinite(result.mean[0, 3:]).all()
    assert np.isnan(reconstruct(np.full((5, 3), np.nan), times[:5], times).mean).all()


def test_far_from_any_sample_the_fill_is_the_mean_with_a_wide_sd(simulate):
    signals, times = simulate(300)
    signals[100:220] = np.nan
    result = reconstruct(signals, times, [-1e12, 320, 1e6])
    np.testing.assert_allclose(result.mean - np.nanmean(signals, 0), 0, atol=1e-3)
    assert (result.sd >= np.nanstd(signals, 0)).all()


def test_a_pause_of_years_costs_no_precision():
    times = 2.0 * np.arange(160)
    paused, hidden = np.where(times < 160, times, times + 1e8), np.arange(160) % 10 == 5
    result = reconstruct(without(waves(times), hidden), paused, paused)
    assert rms((result.mean - waves(times))[hidden]) < 0.05


def test_a_long_run_has_no_seams():
    times, hidden = 1.5 * np.arange(1500), np.arange(1500) % 5 == 2
    result = reconstruct(without(waves(times), hidden), times, times)
    assert np.abs(result.mean - waves(times)).max() < 0.1


@pytest.mark.parametrize("hidden", [slice(0, 8), slice(-8, None), slice(60, 75)])
@pytest.mark.parametrize("filtered", [False, True])
def test_ends_and_long_gaps_do_not_overshoot(simulate, hidden, filtered):
    signals, times = simulate()
    signals = band_pass(signals, 2.0) if filtered else signals
    result = reconstruct(without(signals, hidden), times, times[hidden])
    assert np.abs(result.mean).max() < np.abs(signals).max()
    assert rms(result.mean) < rms(signals)


def test_self_check_scores_each_method_on_hidden_volumes(simulate):
    signals, times = simulate(300)
    signals[a_fifth(300)], signals[:, 0] = np.nan, np.nan
    check = self_check(signals, times, None, model=None, seed=0)
    assert check["brainode"] < check["linear"] < check["spline"]
    assert check["mean"] == pytest.approx(1, abs=0.1)
    assert check["coverage90"] == pytest.approx(0.9, abs=0.05)
    assert check == self_check(signals, times, None, model=None, seed=0)
    assert check != self_check(signals, times, None, model=None, seed=1)


@pytest.mark.parametrize(("signals", "cause"), [(np.ones((2, 3)), "3 or more"), (np.ones((20, 3)), "varies")])
def test_self_check_refuses_a_run_with_nothing_to_hide(signals, cause):
    with pytest.raises(InputError, match=cause):
        self_check(signals, np.arange(len(signals), dtype=float), None, model=None, seed=0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"signals": np.zeros(10)}, "signals has shape"),
        ({"signals": np.full((10, 3), np.inf)}, "infinite"),
        ({"signals": [["a"]]}, "not an array of numbers"),
        ({"times": np.arange(9)}, "times has shape"),
        ({"times": np.arange(10)[::-1]}, "increasing"),
        ({"times": 2000 * np.arange(10)}, "not milliseconds"),
        ({"times": np.zeros((10, 3))}, r"times\[:, 0\]"),
        ({"query_times": [np.nan]}, "finite"),
        ({"query_times": np.zeros((2, 2))}, "query_times has shape"),
        ({"coordinates": np.zeros((4, 3))}, "coordinates has shape"),
    ],
)
def test_bad_arguments_are_named(change, cause):
    with pytest.raises(InputError, match=cause):
        reconstruct(**{"signals": np.zeros((10, 3)), "times": np.arange(10), "query_times": [0.5]} | change)


@pytest.fixture(params=["shared", "per region"])
def awkward_run(request, simulate):
    signals, times = simulate()
    clocks = times if request.param == "shared" else times[:, None] + np.linspace(0, 1.5, 50)
    centres = np.random.default_rng(0).uniform(-40, 40, (50, 3))
    return without(signals, a_fifth(*signals.shape) | a_fifth(150)[:, None]), clocks, times, centres


def test_every_tensor_is_made_on_the_models_device(awkward_run):
    model = load_model(WEIGHTS, torch.device("cpu"))
    with torch.device("meta"):  # a tensor made on the default device would hold no data
        assert np.isfinite(reconstruct(*awkward_run, model=model).mean).all()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cpu_and_gpu_agree(awkward_run):
    cpu, gpu = (reconstruct(*awkward_run, model=load_model(WEIGHTS, torch.device(name))) for name in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.mean, cpu.mean, atol=0.01)
    np.testing.assert_allclose(gpu.sd, cpu.sd, atol=0.01)


def test_beats_the_simple_fills_on_real_bold(shared_data):
    rows = [line.split("\t") for line in (shared_data / "abide" / "participants.tsv").read_text().splitlines()]
    people = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    ratios, inside = [], []
    with np.load(shared_data / "abide" / "series.npz") as series:
        for person in [person for person in people if person["split"] == "validation"][::10]:
            signals = series[person["participant_id"]].astype(float)
            signals = signals[:, signals.std(0) > 0]
            signals, times = signals / signals.std(0), float(person["tr"]) * np.arange(len(signals))
            hidden = a_fifth(len(signals))
            shown = without(signals, hidden)
            result = reconstruct(shown, times, times[hidden])
            simple = [interpolate(shown, times, times[hidden], name) for name in ("mean", "linear", "spline")]
            errors = result.mean - signals[hidden]
            ratios.append([rms(errors) / rms(fill - signals[hidden]) for fill in simple])
            inside.append(np.mean(np.abs(errors) < 1.645 * result.sd))
    assert (np.mean(ratios, 0) < [0.92, 0.9, 0.8]).all()
    assert 0.87 < np.mean(inside) < 0.93
