"""The shuffles, and the levels that are built on them."""

import numpy as np
import pandas as pd
import pytest
import torch
from bct import nbs_bct
from nilearn.mass_univariate import permuted_ols
from scipy import stats
from statsmodels.api import OLS
from statsmodels.stats.multitest import multipletests

from bids_brainode import group_test
from bids_brainode.stats.design import Factor, make_design, tidy
from bids_brainode.stats.glm import Model
from bids_brainode.stats.levels import LEVELS
from bids_brainode.stats.permutation import orders_within, shuffled

HALVES = pd.DataFrame({"group": ["control", "patient"] * 30})


def signed(t):
    return t.squares.sqrt() * t.slopes.sign()


@pytest.fixture
def weakened(connectomes):
    connectomes[1::2, :8, :8] *= 0.6
    return connectomes


def test_each_shuffle_gives_the_t_of_a_full_refit(rng, people):
    design = make_design(tidy(people, people), [Factor("age")], ["sex"], ["site"])
    data, seen = rng.normal(size=(60, 3)), {}
    model = Model.of(design, data)
    with shuffled(model, 4, 0, 1, torch.device("cpu")) as shuffles:
        shuffles.each_t(model.fit(data).residuals, lambda which, t: seen.update({which.start: signed(t)}))
    assert shuffles.schemes == ("permutations", "sign flips")
    for batch in shuffles.batches:
        columns = np.column_stack([batch.regressor[:, 2], model.whitened_nuisance])
        refitted = [OLS(values, columns).fit(cov_type="HC2").tvalues[0] for values in model.whiten(data).T]
        assert seen[batch.shuffles.start][:, 2].tolist() == pytest.approx(refitted, abs=1e-4)


def test_people_are_permuted_within_their_blocks(rng):
    blocks = rng.integers(3, size=12)
    orders = orders_within(blocks, rng.random((200, 12)))
    assert (blocks[orders] == blocks).all() and (np.sort(orders) == np.arange(12)).all()
    assert set(orders[:, 0]) == set(np.flatnonzero(blocks == blocks[0]))


def test_corrected_p_agree_with_nilearn_and_statsmodels(rng):
    data = rng.normal(size=(60, 40)) + np.outer(HALVES.group == "patient", np.linspace(0, 1, 40))
    ours = group_test(data, HALVES, permutations=4000).features
    theirs = permuted_ols((HALVES[["group"]] == "patient").to_numpy(float), data, n_perm=4000, random_state=0)
    assert ours.t.to_numpy() == pytest.approx(theirs["t"][0])
    assert ours.p_fwe.to_numpy() == pytest.approx(10 ** -theirs["logp_max_t"][0], abs=0.04)
    assert ours.p_fdr.to_numpy() == pytest.approx(multipletests(ours.p, method="fdr_bh")[1])


@pytest.mark.slow
def test_a_small_group_with_more_spread_gives_no_more_false_findings(rng):
    """The ordinary t finds something in nearly all of these studies, and permuting Welch's t in about a quarter."""
    people = pd.DataFrame({"group": ["control"] * 50 + ["patient"] * 8})
    spread = np.where(people[["group"]] == "patient", 3, 1)
    studies = [group_test(spread * rng.normal(size=(58, 200)), people, permutations=99, seed=s) for s in range(100)]
    assert sum(study.features.p_fwe.min() <= 0.05 for study in studies) <= 9


def test_permuted_t_has_the_tails_of_the_real_one_in_a_small_skewed_group_with_more_spread(rng):
    """Over many null features, the real t-values are a sample of the true null distribution."""
    people = pd.DataFrame({"group": ["control"] * 40 + ["patient"] * 12})
    data = np.where(people[["group"]] == "patient", 2, 1) * (rng.gamma(4, size=(52, 40_000)) - 4)
    model = Model.of(make_design(tidy(people, people), [Factor("group", "patient", "control")], [], []), data)
    fit = model.fit(data)
    seen = {}
    with shuffled(model, 10, 0, 1, torch.device("cpu")) as shuffles:
        shuffles.each_t(fit.residuals, lambda which, t: seen.update({which.start: signed(t).numpy()}))
    real, permuted = (np.quantile(np.abs(t), 0.995) for t in (fit.effect / fit.se, seen[0]))
    assert permuted == pytest.approx(real, rel=0.05)


def test_components_equal_bctpys(weakened):
    weakened[1::2, 10:14, 18:22] += 0.08
    weakened[1::2, 18:22, 10:14] += 0.08
    z = np.arctanh(weakened * (1 - np.eye(24)))
    result = group_test(weakened, HALVES, forming_p=0.01, permutations=199)
    threshold = stats.t.isf(0.005, result.edges.dof[0])
    for tail, sign in (("left", 1), ("right", -1)):
        _, labels, _ = nbs_bct(z[::2].T, z[1::2].T, threshold, k=1, tail=tail, seed=0)
        labels = labels[np.triu_indices(24, 1)]
        theirs = {frozenset(np.flatnonzero(labels == label)) for label in set(labels) - {0}}
        own = result.edges[sign * result.edges.t > 0]
        assert {frozenset(edges) for edges in own.groupby("component").groups.values()} == theirs
    largest = result.components.iloc[0]
    assert largest.edges >= 28 and largest.effect < 0 and largest.p_fwe == 1 / 200


def test_a_weakened_network_is_found_as_a_loss_at_every_level(weakened, regions):
    result = group_test(weakened, HALVES, regions=regions, permutations=499)
    found = {level: getattr(result, level).query("p_fwe < 0.05") for level in LEVELS}
    inside = set(regions.name[:8])
    assert len(found["edges"]) == 28 and {*found["edges"].region, *found["edges"].other_region} == inside
    assert set(found["regions"].region) == inside
    assert found["networks"][["network", "other_network"]].to_numpy().tolist() == [["A", "A"]]
    assert found["components"][["edges", "regions"]].to_numpy().tolist() == [[28, 8]]
    assert "pattern" in set(found["omnibus"].measure)
    assert all((table.effect.dropna() < 0).all() for table in found.values())
    z = np.arctanh(weakened[:, *np.triu_indices(8, 1)]).mean(1)
    assert result.networks.t[0] == pytest.approx(stats.ttest_ind(z[1::2], z[::2]).statistic)


def test_a_change_of_every_edge_is_a_change_of_the_mean_and_not_of_the_pattern(rng):
    z = rng.normal(0, 0.1, (60, 24, 24)) + 0.1 * (HALVES.group == "patient").to_numpy()[:, None, None]
    mean, pattern = group_test(z, HALVES, fisher_z=False, permutations=199).omnibus.itertuples()
    assert mean.ci_low < 0.1 < mean.ci_high and mean.p_fwe < 0.05 < pattern.p


def test_lacking_a_strong_region_does_not_weaken_a_network(rng, regions):
    z = rng.normal(0, 0.05, (60, 24, 24))
    z[:, 0] += 1
    z[1:40:2, 0] = np.nan
    result = group_test(z, HALVES, regions=regions, fisher_z=False, permutations=199)
    assert result.edges.n.value_counts().to_dict() == {60: 253, 40: 23}
    assert result.networks.effect.abs().max() < 0.01


def test_threads_and_blocks_of_edges_do_not_change_the_result(weakened, regions, monkeypatch):
    weakened[:3, 5] = weakened[:3, :, 5] = np.nan
    one, three = (group_test(weakened, HALVES, regions=regions, permutations=600, nprocs=count) for count in (1, 3))
    monkeypatch.setattr("bids_brainode.stats.edges.BLOCK", 100)
    blocked = group_test(weakened, HALVES, regions=regions, permutations=600)
    for level in LEVELS:
        pd.testing.assert_frame_equal(getattr(one, level), getattr(three, level), check_exact=True)
        pd.testing.assert_frame_equal(getattr(one, level), getattr(blocked, level), rtol=0.01, atol=0.005)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_the_gpu_agrees_with_the_cpu(weakened, regions):
    cpu, gpu = (group_test(weakened, HALVES, regions=regions, device=device) for device in ("cpu", "cuda"))
    for level in LEVELS:
        pd.testing.assert_frame_equal(getattr(cpu, level), getattr(gpu, level), atol=0.002)
