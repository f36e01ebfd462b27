from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.linalg import orth

from bids_brainode.hyperbrain.anomalies import simulate_anomalies
from bids_brainode.hyperbrain.controls import MOST_OWN_WEIGHT, RIDGE, find_residuals
from bids_brainode.hyperbrain.features import grow_hyperedges
from bids_brainode.hyperbrain.model import fixed_rule, train_region_network
from bids_brainode.hyperbrain.recording import pool_runs, standardise, windows_by_length
from bids_brainode.signal.filtering import band_pass
from bids_brainode.timeseries import TimeSeries


@pytest.mark.parametrize("samples", [20, 80])
def test_residuals_are_those_of_the_posterior_precision(samples):
    rng = np.random.default_rng(0)
    typical, signals = np.corrcoef(rng.normal(size=(30, 60))), standardise(rng.normal(size=(samples, 30)))
    posterior = np.linalg.inv(typical + RIDGE * np.eye(30) + MOST_OWN_WEIGHT * signals.T @ signals / samples)
    residuals = find_residuals(signals, typical, seconds_kept=1e6)
    np.testing.assert_allclose(residuals.unexplained, signals @ posterior / posterior.diagonal(), atol=1e-8)


def test_growth_finds_a_planted_clique_and_sums_its_pairs():
    noise = np.random.default_rng(0).normal(size=(30, 30))
    edges, clique = (noise + noise.T) / 2, [2, 9, 17, 25]
    edges[np.ix_(clique, clique)] += 5
    partners, sums = grow_hyperedges(edges, 3)
    for seed in clique:
        assert {seed, *partners[seed]} == set(clique)
        assert sums[seed, -1] == pytest.approx(sum(edges[pair] for pair in combinations(clique, 2)))


def test_windows_have_several_lengths_and_stay_within_a_run(make):
    rng = np.random.default_rng(0)
    recording = pool_runs("", [make.scan(rng, tr=0.5), make.scan(rng, tr=3.0)], np.ones(50, bool))
    windows = windows_by_length(recording)
    assert list(windows) == pytest.approx([100, 160, 256, np.inf])
    for seconds, spans in windows.items():
        for span in spans:
            assert len(set(recording.run[span])) == 1
            assert recording.durations[span].sum() == pytest.approx(min(seconds, 400), abs=3)


def test_simulated_anomalies_avoid_what_was_regressed_out():
    rng = np.random.default_rng(0)
    nuisance = orth(band_pass(rng.normal(size=(150, 10)), 2.0))
    signals = band_pass(rng.normal(size=(150, 200)), 2.0)
    signals -= nuisance @ (nuisance.T @ signals)
    recording = pool_runs("", [TimeSeries.from_array(signals, 2.0)], np.ones(200, bool))
    planted, directions = simulate_anomalies(recording, np.eye(200), rng)
    change = planted.signals - recording.signals
    np.testing.assert_array_equal(np.abs(change).max(0) > 1e-3, directions != 0)
    # Unprojected, a fifth of the change would lie there.
    assert np.square(nuisance.T @ change).sum() < 0.01 * np.square(change).sum()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_scorer_learns_what_the_fixed_rule_cannot_see(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    rng = np.random.default_rng(0)
    directions = rng.choice([-1, 0, 1], 8000, p=[0.05, 0.9, 0.05])
    features = rng.normal(size=(8000, 6)).astype(np.float32)
    features[:, 4] += 4 * directions
    scores, leanings = train_region_network(features[:6000], directions[:6000], rng, torch.device(device))(
        features[6000:]
    )
    altered = directions[6000:] != 0
    assert (scores[altered] > np.quantile(scores[~altered], 0.9)).mean() > 0.85
    assert (np.sign(leanings) == directions[6000:])[altered].mean() > 0.95
    assert (fixed_rule()(features)[0].argsort() == features[:, 0].argsort()).mean() > 0.99
