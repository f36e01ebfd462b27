"""Twins share much of their connectome, so one who is set against the other looks too normal."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

from bids_brainode import NormativeModel
from bids_brainode.normative import fitting
from bids_brainode.normative.coding import INTERCEPT, Placement
from bids_brainode.normative.covariates import Person
from bids_brainode.normative.nulls import z_score
from bids_brainode.normative.regression import fit_regression
from bids_brainode.normative.scoring import score_person
from bids_brainode.normative.storage import load_reference, save_reference
from bids_brainode.signal.filtering import band_pass
from bids_brainode.timeseries import TimeSeries


def twin(make, family, number, group="control"):
    loadings = make.loadings + 0.5 * np.random.default_rng(family).normal(size=(5, 50))
    rng = np.random.default_rng([family, number + 1])
    signals = rng.normal(size=(150, 5)) @ loadings + 0.7 * rng.normal(size=(150, 50))
    runs = [TimeSeries.from_array(band_pass(signals, 2.0), 2.0, regions=make.atlas)]
    return Person(f"sub-{family}x{number}", group, {}, lambda: runs, family=f"fam-{family}")


@pytest.fixture(scope="module")
def twins(make):
    return [twin(make, family, number) for family in range(12) for number in range(2)]


@pytest.fixture(scope="module")
def strangers(make):
    return [replace(twin(make, family, 0, "patient"), family=None) for family in range(100, 116)]


@pytest.fixture(scope="module")
def result(make, twins, strangers):
    return make.analyse([*twins, *strangers, *(twin(make, family, 2, "patient") for family in range(8))])


@pytest.mark.slow
def test_healthy_strangers_and_siblings_are_as_unusual_as_held_out_twins(make, twins, strangers, result):
    z = result.participants.z
    assert abs(z[24:40].mean()) < 0.6 and abs(z[40:].mean() - z[:16].mean()) < 0.6
    assert (result.regions.p[24 * 50 :] < 0.05).mean() == pytest.approx(0.05, abs=0.025)
    unaware = make.analyse([*(replace(each, family=None) for each in twins), *strangers])
    assert unaware.participants.z[24:].mean() > 0.9


def test_a_sibling_is_scored_as_if_their_family_were_no_controls(make, twins, result):
    expected = make.analyse([*twins[2:], twin(make, 0, 2, "patient")]).regions.z[-50:]
    assert np.corrcoef(result.regions.z[40 * 50 : 41 * 50], expected)[0, 1] > 0.98


@pytest.mark.slow
def test_a_large_study_takes_a_family_out_as_well_as_a_new_fit_does(make, twins, strangers, result, monkeypatch):
    monkeypatch.setattr(fitting, "MOST_REFITTED", 0)
    found = make.analyse([*twins, *strangers, *(twin(make, family, 2, "patient") for family in range(8))])
    pd.testing.assert_frame_equal(found.participants[:40], result.participants[:40])
    z, refitted = found.regions.z[2000:], result.regions.z[2000:]
    assert np.corrcoef(z, refitted)[0, 1] > 0.99 and abs(z.mean() - refitted.mean()) < 0.05
    assert abs(found.participants.z[40:].mean() - result.participants.z[40:].mean()) < 0.2
    assert found.participants.notes[40:].str.contains("are 22 people from 11 families").all()


def test_borrowed_controls_lose_the_whole_family(make, twins, result):
    later = replace(twin(make, 0, 2, "patient"), name=twins[0].name)
    np.testing.assert_allclose(make.analyse([later], borrowed=twins).regions.z, result.regions.z[2000:2050], atol=1e-6)


def test_p_values_take_ten_families(make, twins):
    few = make.analyse(twins[:12])
    assert few.participants.p.isna().all()
    assert "P-values need 10 families of controls, and there are 6" in few.participants.notes[0]
    assert make.analyse(twins[:4]).participants.z.isna().all()


def test_a_saved_reference_has_no_family_label_and_flatters_no_twin(result, twins, tmp_path):
    save_reference(result.reference, tmp_path)
    assert not any(b"fam-" in path.read_bytes() for path in tmp_path.iterdir())
    scores = score_person(load_reference(tmp_path), twins[0])
    assert np.isnan(scores.z) and "cannot leave that family out" in scores.notes[0]
    assert "The reference's controls are 24 people from 12 families labelled control." in scores.notes


@pytest.mark.slow
def test_a_relative_is_taken_out_of_a_saved_reference_by_their_data(make, twins):
    singles, sibling = [replace(each, family=None) for each in twins[::2]], twin(make, 0, 2, "patient")
    found = make.analyse([twins[0], sibling], reference=make.analyse(singles).reference).regions.score[50:]
    expected = make.analyse([twins[0], *singles[1:], sibling]).regions.score[-50:]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_regression_without_a_relative_is_the_one_that_never_saw_them():
    rng, terms = np.random.default_rng(0), [INTERCEPT, "age"]
    rows = np.column_stack([np.ones(30), rng.normal(size=30)])
    values = rows @ rng.normal(size=(2, 200)) + rng.normal(size=(30, 200))
    found = fit_regression(rows, terms, values).without(Placement(rows[0]), values[0])
    expected = fit_regression(rows[1:], terms, values[1:])
    np.testing.assert_allclose(found.weights, expected.weights, atol=0.005)
    np.testing.assert_allclose(found.variance, expected.variance, rtol=0.03)


def test_the_tail_of_identical_twins_is_as_unsure_as_that_of_half_as_many_people():
    rng, rates = np.random.default_rng(0), []
    for _ in range(400):
        null, new = np.sort(rng.normal(size=10)), rng.normal(size=200)
        p = ndtr(-np.array([z_score(null, new), z_score(null.repeat(2), new, 0.5), z_score(null.repeat(2), new)]))
        rates.append((p < 0.05).mean(1))
    singles, aware, unaware = np.mean(rates, 0)
    assert aware == pytest.approx(singles, abs=0.01) and aware < 0.055 and aware < unaware


@pytest.mark.slow
@pytest.mark.parametrize("how", ["recognised", "named", "labels"])
def test_the_model_takes_families_and_never_as_a_covariate(twins, how):
    labels, runs = [number // 2 for number in range(8)], [each.load_runs() for each in twins[:8]]
    table = pd.DataFrame({"pair" if how == "named" else "Family_ID": labels})
    families = {"recognised": None, "named": "pair", "labels": labels}[how]
    reference = NormativeModel().fit(runs, table, families=families).reference
    assert (reference.controls, reference.families, reference.covariates) == (8, 4, ())
