from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from bids_brainode.hyperbrain.detection import MAX_REPORTED, score_run

PLANTED = (3, 17, 34, 58)


def strongest(scores):
    return set(np.argsort(-np.nan_to_num(scores.regions))[: len(PLANTED)])


@pytest.mark.parametrize("regions", [60, 400])
@pytest.mark.parametrize("located", [False, True])
def test_the_bundled_weights_find_a_shared_signal_in_any_atlas(make_scan, bundled, regions, located):
    run = make_scan(regions=regions, shared=PLANTED)
    if located:
        run.regions[["x", "y", "z"]] = np.random.default_rng(0).uniform(-70, 70, (regions, 3))
    scores = score_run(run, bundled, seed=0)
    assert strongest(scores) == set(PLANTED)
    assert len(set(scores.members[0]) & set(PLANTED)) >= 3
    assert len(scores.scores) == len(scores.members) == len(scores.onsets) <= MAX_REPORTED
    assert (np.diff(scores.scores) <= 0).all()


def test_a_passing_signal_is_placed_in_time_on_the_scans_clock(make_scan, bundled):
    scan = make_scan(volumes=300, shared=PLANTED, during=slice(200, 300))
    scores = score_run(replace(scan, times=scan.times + 1), bundled, seed=0)
    best_short = np.flatnonzero(scores.durations == 100)[0]
    assert len(set(scores.members[best_short]) & set(PLANTED)) >= 3
    assert scores.onsets[best_short] in (401, 451, 501)


def test_uncovered_regions_keep_their_columns(make_scan, bundled):
    scan = make_scan(shared=PLANTED)
    signals = scan.values.copy()
    signals[:, 0], signals[:, 20] = np.nan, 7.0
    scores = score_run(replace(scan, values=signals), bundled, seed=0)
    assert np.flatnonzero(np.isnan(scores.regions)).tolist() == [0, 20]
    assert not {0, 20} & set().union(*scores.members)
    assert strongest(scores) == set(PLANTED)


def test_the_seed_decides_the_scores_and_the_units_do_not(make_scan, bundled):
    scan = make_scan()
    first, again, other = (score_run(scan, bundled, seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(first.scores, again.scores)
    assert first.members == again.members
    assert not np.array_equal(first.regions, other.regions)
    assert np.corrcoef(first.regions, other.regions)[0, 1] > 0.8
    rescaled = score_run(replace(scan, values=scan.values * np.arange(1, 61) + 1000), bundled, seed=0)
    np.testing.assert_allclose(rescaled.regions, first.regions, atol=1e-4)


def test_no_hyperedge_comes_from_a_mostly_reconstructed_window(make_scan, bundled):
    scan = replace(make_scan(volumes=300), measured=np.r_[np.zeros(160), np.ones(140)])
    scores = score_run(scan, bundled, seed=0)
    assert len(scores.onsets) > 0
    assert (scores.onsets + scores.durations / 2 >= 320).all()


@pytest.mark.parametrize(
    ("shape", "changes"),
    [
        ({"volumes": 2}, {}),
        ({"regions": 2}, {}),
        ({}, {"measured": np.full(150, 0.4)}),
        ({}, {"values": np.full((150, 60), np.nan)}),
    ],
)
def test_a_run_with_no_hyperedge_has_no_scores(make_scan, bundled, shape, changes):
    scan = replace(make_scan(**shape), **changes)
    scores = score_run(scan, bundled, seed=0)
    assert len(scores.onsets) == len(scores.durations) == len(scores.members) == len(scores.scores) == 0
    assert scores.regions.shape == scan.values.shape[1:]
    assert np.isnan(scores.regions).all()


@pytest.mark.parametrize(("volumes", "regions"), [(8, 60), (30, 60), (150, 12)])
def test_short_runs_and_few_regions_are_scored(make_scan, bundled, volumes, regions):
    scores = score_run(make_scan(volumes=volumes, regions=regions), bundled, seed=0)
    assert np.isfinite(scores.regions).all()
    assert np.isfinite(scores.scores).all()
    assert (scores.onsets + scores.durations <= 2 * volumes).all()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cpu_and_gpu_agree(make_scan, bundled):
    on_cpu, on_gpu = (score_run(make_scan(), model, seed=0) for model in (bundled, deepcopy(bundled).cuda()))
    np.testing.assert_allclose(on_gpu.regions, on_cpu.regions, atol=1e-3)
