import numpy as np
import pytest
from scipy.signal import lfilter

from bids_brainode.connectivity.broadband import broadband_samples
from bids_brainode.signal.filtering import band_pass

REGIONS = 40
UPPER = np.triu_indices(REGIONS, 1)
LOADINGS = np.random.default_rng(0).normal(0.2, 0.4, (6, REGIONS))
TRUTH = np.corrcoef(np.vstack([LOADINGS, np.eye(REGIONS), -LOADINGS, -np.eye(REGIONS)]).T)[UPPER]


def scan(seed, volumes=150):
    rng = np.random.default_rng(seed)
    mixed = rng.normal(size=(volumes, 6)) @ LOADINGS + rng.normal(size=(volumes, REGIONS))
    return lfilter([1], [1, -0.4], mixed, axis=0)


def broadband(signals, kept=None, tr=2.0):
    return np.corrcoef(broadband_samples(signals, np.ones(len(signals), bool) if kept is None else kept, tr).T)[UPPER]


def third_censored(seed, volumes=150):
    return np.random.default_rng(seed).permutation(volumes // 3).repeat(3) >= volumes // 9


def test_it_is_nearer_the_truth_than_the_usual_connectome_even_with_a_third_censored():
    def agreement(estimate):
        return np.mean([np.corrcoef(estimate(seed), TRUTH)[0, 1] for seed in range(10)])

    usual = agreement(lambda seed: np.corrcoef(band_pass(scan(seed), 2.0).T)[UPPER])
    censored = agreement(lambda seed: broadband(scan(seed), third_censored(seed)))
    assert usual < censored < agreement(lambda seed: broadband(scan(seed)))


def test_it_does_not_shift_with_the_amount_of_data():
    long = np.mean([broadband(scan(seed, 900)) for seed in range(20)], 0)
    short = np.mean([broadband(scan(seed, 75)) for seed in range(200)], 0)
    censored = np.mean([broadband(scan(seed), third_censored(seed)) for seed in range(200)], 0)
    for less in (short, censored):
        assert abs(np.mean(less - long)) < 0.005
        assert np.polyfit(long, less, 1)[0] == pytest.approx(1, abs=0.03)


def test_fills_drifts_units_and_lost_regions_change_nothing():
    signals, kept = scan(0), third_censored(0)
    drift = 50 * np.cos(np.pi * (np.arange(150) + 0.5) / 150)
    altered = np.where(kept[:, None], signals + drift[:, None], 99) * np.arange(1, REGIONS + 1)
    samples = broadband_samples(np.column_stack([altered, np.full(150, np.nan)]), kept, 2.0)
    np.testing.assert_allclose(samples[:, :-1], broadband_samples(signals, kept, 2.0), atol=1e-9)
    assert np.isnan(samples[:, -1]).all()


def test_breathing_at_a_fast_tr_is_left_out():
    signals = scan(0, 450)
    breath = 3 * np.sin(2 * np.pi * 0.33 * 0.8 * np.arange(450))[:, None]
    np.testing.assert_allclose(broadband(signals + breath, tr=0.8), broadband(signals, tr=0.8), atol=0.02)
