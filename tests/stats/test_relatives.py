"""Tests with relatives, and the degrees of freedom, against explicit matrices and known answers."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.linalg import fractional_matrix_power

from bids_brainode import group_test
from bids_brainode.normative.contrasts import contrast_groups
from bids_brainode.reports import statements
from bids_brainode.stats.design import Factor, make_design, tidy
from bids_brainode.stats.families import FAMILY
from bids_brainode.stats.glm import Model
from bids_brainode.stats.permutation import _permuter, shuffled
from tests.stats.test_levels import signed


def explicit(columns, values, families):
    """CR2's t for the first column, and Bell and McCaffrey's degrees of freedom, from whole matrices."""
    estimator = np.linalg.pinv(columns)
    remainder = np.eye(len(values)) - columns @ estimator
    g = np.column_stack(
        [
            remainder[:, rows] @ fractional_matrix_power(remainder[np.ix_(rows, rows)], -0.5).real @ estimator[0, rows]
            for rows in (families == family for family in np.unique(families))
        ]
    )
    return estimator[0] @ values / np.linalg.norm(g.T @ values), np.trace(g.T @ g) ** 2 / np.sum((g.T @ g) ** 2)


def pairs(groups):
    return pd.DataFrame({"group": groups, "family_id": np.arange(len(groups)) // 2})


def related(rng, people, features=1):
    return rng.normal(size=(len(people), features)) + 2 * rng.normal(size=(len(people), features))[people.family_id]


@pytest.fixture
def mixed(rng, people):
    """Loners and families of up to 18, many of which span sites."""
    return people.assign(family_id=rng.permutation(np.repeat(range(24), [1] * 10 + [2] * 8 + [3] * 4 + [4, 18])))


@pytest.mark.parametrize("families", [None, "none"])
def test_t_and_dof_equal_those_of_explicit_matrices(rng, mixed, families):
    mixed["dose"] = rng.lognormal(0, 2, 60)
    data = related(rng, mixed, 2)
    data[:7, 1] = np.nan
    found = group_test(data, mixed, "dose", ["age"], families=families, permutations=9).features
    columns = np.column_stack([mixed.dose, mixed.age, pd.get_dummies(mixed.site)])
    labels = np.arange(60) if families else mixed.family_id.to_numpy()
    for values, row in zip(data.T, found.itertuples(), strict=True):
        has = ~np.isnan(values)
        assert (row.t, row.dof) == pytest.approx(explicit(columns[has], values[has], labels[has]))
        assert row.dof >= 1


def test_concordant_siblings_count_once_and_discordant_ones_are_paired(rng):
    people = pairs(np.repeat(["control", "patient"], 20))
    data = related(rng, people)
    means = data.reshape(20, 2).mean(1)
    row = group_test(data, people, permutations=9).features.iloc[0]
    assert row.t == pytest.approx(stats.ttest_ind(means[10:], means[:10]).statistic)
    assert 15 < row.dof <= 18

    people = pairs(["control", "patient"] * 20)
    data[1::2] += 1
    row = group_test(data, people, permutations=999).features.iloc[0]
    paired = stats.ttest_rel(data[1::2, 0], data[::2, 0])
    assert (row.t, row.dof) == pytest.approx((paired.statistic, 19))
    assert row.p_fwe < 0.05 < group_test(data, people, families="none", permutations=999).features.p_fwe[0]


def test_siblings_changes_count_once(rng):
    people = pairs(["control"] * 24).assign(participant_id=range(24))
    visits = pd.concat([people.assign(session="pre"), people.assign(session="post", family_id=np.nan)])
    data = rng.normal(size=(48, 1))
    row = group_test(data, visits, "session", permutations=9).features.iloc[0]
    expected = stats.ttest_1samp((data[24:] - data[:24]).reshape(12, 2).mean(1), 0)
    assert (row.t, row.p) == pytest.approx((expected.statistic, expected.pvalue))


def test_patients_in_pairs_can_be_told_from_controls_who_are_alone(rng):
    people = pairs(np.repeat(["control", "patient"], 20))
    people.loc[:19, "family_id"] = np.nan
    result = group_test(rng.normal(size=(40, 5)) + np.repeat([0, 3], 20)[:, None], people, permutations=199)
    assert result.schemes == {"group[patient]": ("sign flips",)} and result.features.p_fwe.max() < 0.05


def test_families_may_be_a_column_or_labels_and_yes_or_no_is_neither(rng, mixed):
    data = related(rng, mixed)
    bare = mixed.drop(columns="family_id")

    def t(people, **options):
        return group_test(data, people, "age", permutations=9, **options).features.t[0]

    kin = mixed.family_id
    expected = pytest.approx(t(mixed))
    assert t(bare.assign(kin=kin), families="kin") == expected
    assert t(bare, families=list(kin)) == expected
    assert t(bare, families=kin.astype(object).mask(kin < 10, "n/a")) == expected
    assert t(bare.assign(family=["yes", "no"] * 30)) == t(bare) != t(mixed)
    with pytest.raises(ValueError, match="needs 5 families"):
        t(bare, families=kin % 4)


def test_shuffles_keep_families_and_sites_and_give_the_t_of_a_refit(rng, mixed):
    table = tidy(mixed.rename(columns={"family_id": FAMILY}), ["age", "sex", "site", FAMILY])
    design = make_design(table, [Factor("age")], ["sex"], ["site"])
    families = design.clusters.codes
    orders = _permuter(design)(rng, 20)
    assert (design.blocks[orders] == design.blocks).all() and (np.sort(orders) == np.arange(60)).all()
    assert all(len(set(zip(families, families[order], strict=True))) == 24 for order in orders)

    data, seen = related(rng, mixed, 3), {}
    model = Model.of(design, data)
    with shuffled(model, 4, 0, 1, torch.device("cpu")) as shuffles:
        shuffles.each_t(model.fit(data).residuals, lambda which, t: seen.update({which.start: signed(t)}))
        one = model.fit(data[:, :1])
        observed, null = shuffles.pooled_f(one.residuals @ one.residuals.T)
    assert np.sqrt(null) == pytest.approx(np.abs(np.concatenate([t[0] for t in seen.values()])), abs=1e-3)
    assert np.sqrt(observed) == pytest.approx(abs(one.table().t[0]), rel=0.02)
    for batch in shuffles.batches:
        columns = np.column_stack([batch.regressor[:, 2], model.whitened_nuisance])
        refitted = [explicit(columns, values, families)[0] for values in data.T]
        assert seen[batch.shuffles.start][:, 2].tolist() == pytest.approx(refitted, rel=0.02)


def test_concordant_siblings_give_no_more_false_findings(rng):
    """Taken as independent, they give a finding in nearly all of these studies."""
    people = pairs(np.repeat(["control", "patient"], 24))
    studies = [group_test(related(rng, people, 100), people, permutations=99, seed=seed) for seed in range(40)]
    assert sum(study.features.p_fwe.min() <= 0.05 for study in studies) <= 5


def test_the_anomaly_scores_contrast_counts_families(rng, monkeypatch):
    monkeypatch.setattr("bids_brainode.normative.contrasts.PERMUTATIONS", 99)
    people = pairs(np.repeat(["control", "patient"], 20)).assign(control=np.arange(40) < 20)
    scores = related(rng, people, 200)

    def false_alarms(described):
        return (contrast_groups(described, np.ones((40, 1)), ["(intercept)"], scores, range(200), 0)[0].p < 0.05).mean()

    assert false_alarms(people.rename(columns={"family_id": FAMILY})) < 0.09 < false_alarms(people)


def test_the_methods_say_what_was_fitted(mixed, connectomes):
    people = mixed.assign(hand="right")
    table = tidy(people.rename(columns={"family_id": FAMILY}), ["age", "sex", "hand", "site", FAMILY])
    design = make_design(table, [Factor("age")], ["hand", "sex"], ["site"])
    assert (design.covariates, design.constant) == (("site", "sex"), ("hand",))
    text = statements.test_methods([design], group_test(connectomes, people, "age", permutations=9), "pearson")
    assert "adjusted for site and sex," in text and "left out hand, which did not vary" in text
    assert design.clusters.has_relatives
    assert "60 people came from 24 families" in text and "cluster-robust standard errors" in text
