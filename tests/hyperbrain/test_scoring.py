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
def test_the_bundled_weights_find_a_shared_signal_in_any_atlas(make_run, bundled, regions, located):
    run = make_run(regions=regions, shared=PLANTED)
    if located:
        run.regions[["x", "y", "z"]] = np.random.default_rng(0).uniform(-70, 70, (regions, 3))
    scores = score_run(run, bundled)
    assert strongest(scores) == set(PLANTED)
    assert len(set(scores.members[0]) & set(PLANTED)) >= 3
    assert len(scores.scores) == len(scores.members) == len(scores.onsets) <= MAX_REPORTED
    assert (np.diff(scores.scores) <= 0).all()


def test_a_passing_signal_is_placed_in_time_on_the_runs_clock(make_run, bundled):
    run = make_run(volumes=300, shared=PLANTED, during=slice(200, 300))
    scores = score_run(replace(run, times=run.times + 1), bundled)
    best_short = np.flatnonzero(scores.durations == 100)[0]
    assert len(set(scores.members[best_short]) & set(PLANTED)) >= 3
    assert scores.onsets[best_short] in (401, 451, 501)


def test_uncovered_regions_keep_their_columns(make_run, bundled):
    run = make_run(shared=PLANTED)
    signals = run.values.copy()
    signals[:, 0], signals[:, 20] = np.nan, 7.0
    scores = score_run(replace(run, values=signals), bundled)
    assert np.flatnonzero(np.isnan(scores.regions)).tolist() == [0, 20]
    assert not {0, 20} & set().union(*scores.members)
    assert strongest(scores) == set(PLANTED)


def test_the_same_run_gets_the_same_scores_in_any_unit(make_run, bundled):
    run = make_run()
    first, again = (score_run(each, bundled) for each in (run, replace(run, participant="sub-other")))
    assert np.array_equal(first.scores, again.scores)
    assert first.members == again.members
    rescaled = score_run(replace(run, values=run.values * np.arange(1, 61) + 1000), bundled)
    np.testing.assert_allclose(rescaled.regions, first.regions, atol=1e-4)


def test_no_hyperedge_comes_from_a_mostly_reconstructed_window(make_run, bundled):
    run = replace(make_run(volumes=300), measured=np.r_[np.zeros(160), np.ones(140)])
    scores = score_run(run, bundled)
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
def test_a_run_with_no_hyperedge_has_no_scores(make_run, bundled, shape, changes):
    run = replace(make_run(**shape), **changes)
    scores = score_run(run, bundled)
    assert len(scores.onsets) == len(scores.durations) == len(scores.members) == len(scores.scores) == 0
    assert scores.regions.shape == run.values.shape[1:]
    assert np.isnan(scores.regions).all()


@pytest.mark.parametrize(("volumes", "regions"), [(8, 60), (30, 60), (150, 12)])
def test_short_runs_and_few_regions_are_scored(make_run, bundled, volumes, regions):
    scores = score_run(make_run(volumes=volumes, regions=regions), bundled)
    assert np.isfinite(scores.regions).all()
    assert np.isfinite(scores.scores).all()
    assert (scores.onsets + scores.durations <= 2 * volumes).all()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cpu_and_gpu_agree(make_run, bundled):
    on_cpu, on_gpu = (score_run(make_run(), model) for model in (bundled, deepcopy(bundled).cuda()))
    np.testing.assert_allclose(on_gpu.regions, on_cpu.regions, atol=1e-3)
