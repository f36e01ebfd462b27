import doctest

import numpy as np
import pandas as pd
import pytest

from bids_brainode import NormativeModel
from bids_brainode.normative import model


@pytest.fixture(scope="module")
def fitted(people):
    controls = {person.name: person.load_runs() for person in people[:8]}
    covariates = pd.DataFrame({person.name: person.covariates for person in people}).T
    return NormativeModel().fit(controls, covariates), covariates


def test_the_example_runs():
    failed, attempted = doctest.testmod(model)
    assert attempted and not failed


def test_arrays_and_frames_score_alike_after_saving(fitted, people, tmp_path):
    (normative, covariates), run = fitted, people[41].load_runs()[0]
    normative.save(tmp_path)
    as_frame = normative.score(run.to_frame(), covariates.iloc[[41]], tr=run.tr)
    as_array = NormativeModel.load(tmp_path).score(run.values, people[41].covariates, tr=run.tr)
    pd.testing.assert_frame_equal(as_frame.regions, as_array.regions)


def test_bad_input_names_its_cause(fitted, people):
    run, covariates = people[41].load_runs()[0], people[41].covariates
    censored = run.values.copy()
    censored[3] = np.nan
    for person, message in [
        (censored, "censored samples"),
        (run.values[:, 1:], "49 regions"),
        (run.to_frame().iloc[:, ::-1], "another order"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted[0].score(person, covariates, tr=2.0)
    with pytest.raises(ValueError, match="covariate age"):
        fitted[0].score(run)
    with pytest.raises(ValueError, match="knows no controls"):
        NormativeModel().score(run)
    with pytest.raises(ValueError, match="3 controls, but 2 rows"):
        NormativeModel().fit([run] * 3, fitted[1][:2])
