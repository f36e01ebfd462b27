from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from nilearn.connectome import ConnectivityMeasure
from sklearn.covariance import EmpiricalCovariance
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from bids_brainode.stats import prediction
from bids_brainode.stats.design import Factor, tidy
from bids_brainode.stats.prediction import make_target, predict
from bids_brainode.stats.tangent import tangent, tangent_reference

PATIENT = Factor("group", "patient", "control")


@pytest.fixture(autouse=True)
def few_bootstraps(monkeypatch):
    monkeypatch.setattr(prediction, "BOOTSTRAPS", 40)


@pytest.fixture
def halves(people):
    return people.assign(group=["control", "patient"] * 30)


def target_of(people, factor=PATIENT, covariates=("age",)):
    return make_target(tidy(people, people), factor, covariates, ["site"])


def values(result, held_out="people"):
    return result.summary.query("held_out == @held_out").set_index("model")


def test_tangent_equals_nilearns_at_the_same_reference(rng):
    series = [StandardScaler().fit_transform(rng.normal(size=(80, 6))) for _ in range(5)]
    measure = ConnectivityMeasure(EmpiricalCovariance(), kind="tangent")
    theirs = measure.fit_transform(series)
    ours = tangent(np.array([np.corrcoef(own.T) for own in series]), measure.mean_, shrinkage=0)
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_tangent_keeps_a_missing_region_missing(connectomes):
    whole = tangent(connectomes, tangent_reference(connectomes))
    connectomes[0, 3] = connectomes[0, :, 3] = np.nan
    lacking = tangent(connectomes, tangent_reference(connectomes))
    assert np.array_equal(np.isnan(lacking), np.isnan(connectomes))
    assert np.nanmax(np.abs(lacking - whole)) < 0.02


def test_a_fold_equals_scikit_learns_ridge_on_residuals(connectomes, people, monkeypatch):
    monkeypatch.setattr(prediction, "PENALTIES", np.array([1.0]))
    scores = predict(connectomes, "pearson", target_of(people, Factor("age"), ["sex"]), permutations=1).scores
    test, age = (scores.fold == 1).to_numpy(), people.age.to_numpy()
    edges, covariates = (
        np.arctanh(connectomes[:, *np.triu_indices(24, 1)]),
        pd.get_dummies(people[["site", "sex"]].astype(str)),
    )
    edges = StandardScaler().fit(edges[~test]).transform(edges)
    edges -= LinearRegression().fit(covariates[~test], edges[~test]).predict(covariates)
    ridge = Ridge(np.square(edges[~test]).sum() / ((~test).sum() - 4)).fit(edges[~test], age[~test])
    assert scores.predicted[test].to_numpy() == pytest.approx(ridge.predict(edges[test]), abs=1e-3)


def test_a_real_difference_is_predicted_here_and_at_new_sites(connectomes, halves):
    connectomes[1::2, :8, :8] *= 0.7
    result, threaded = (predict(connectomes, "tangent", target_of(halves), permutations=99, nprocs=n) for n in (1, 2))
    assert result.scores.equals(threaded.scores)
    for held_out, column in (("people", "predicted"), ("sites", "predicted_new_site")):
        own = values(result, held_out).loc["connectome"]
        assert own.value == pytest.approx(roc_auc_score(halves.group == "patient", result.scores[column]))
        assert 0.8 < own.ci_low <= own.value <= own.ci_high and own.p == 0.01
    assert result.scores.groupby("fold_new_site").size().tolist() == [20, 20, 20]


def test_what_only_a_covariate_tells_is_credited_to_the_covariates(rng, connectomes, halves):
    halves["age"] = rng.normal(size=60) + 2 * (halves.group == "patient")
    connectomes[:, :8, :8] *= 0.8 + 0.05 * halves.age.to_numpy()[:, None, None]
    adjusted = values(predict(connectomes, "pearson", target_of(halves), permutations=99))
    naive = values(predict(connectomes, "pearson", target_of(halves, covariates=[]), permutations=99))
    assert adjusted.value["covariates"] > 0.8 and naive.p["connectome"] == 0.01
    assert adjusted.p["connectome"] > 0.05


def test_nothing_is_learned_from_the_people_who_are_held_out(connectomes, halves):
    target = target_of(halves)
    before = predict(connectomes, "tangent", target, permutations=1).scores
    kept, *changed = np.flatnonzero(before.fold == 1)
    connectomes[changed] = np.eye(24)
    table = target.table.assign(age=target.table.age.mask(target.table.index.isin(changed), 99.0))
    after = predict(connectomes, "tangent", replace(target, table=table), permutations=1).scores
    assert after.predicted[kept] == pytest.approx(before.predicted[kept], abs=1e-6)
    assert not np.allclose(after.predicted[before.fold == 2], before.predicted[before.fold == 2], atol=1e-4)


def test_a_persons_sessions_stay_together(connectomes, halves):
    twice = pd.concat([halves.assign(participant_id=halves.index)] * 2)
    result = predict(np.concatenate([connectomes] * 2), "pearson", target_of(twice), permutations=99)
    assert (result.scores.groupby("participant_id").fold.nunique() == 1).all()
    assert values(result).n["connectome"] == 60 and values(result).p["connectome"] > 0.05


def test_a_measure_that_changes_a_little_between_sessions_can_beat_chance(connectomes, people):
    first = people.assign(participant_id=people.index)
    twice = pd.concat([first, first[:50].assign(age=first.age[:50] + 0.5)])
    connectomes[:, :8, 8:16] += (people.age.to_numpy()[:, None, None] - 35) / 100
    target = target_of(twice, Factor("age"), ())
    found = values(predict(np.concatenate([connectomes, connectomes[:50]]), "pearson", target, permutations=99))
    assert found.value["connectome"] > 0.8 and found.p["connectome"] == 0.01


def test_a_target_that_cannot_be_predicted_is_refused(halves):
    with pytest.raises(ValueError, match="needs 10 people on each side, not 9"):
        target_of(halves[:19])
    with pytest.raises(ValueError, match="aliased with site"):
        target_of(halves.assign(site=halves.group))
