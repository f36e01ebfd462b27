import numpy as np
import pandas as pd
import pytest
from neuroCombat import neuroCombat

from bids_brainode import harmonize


@pytest.fixture
def edges(rng, people):
    site = people.site - 7
    effects = np.outer(people.age, rng.normal(0, 0.02, 40)) + (people[["group"]] == "patient").to_numpy()
    return effects + rng.normal(size=(3, 40))[site] + rng.uniform(0.5, 2, (3, 40))[site] * rng.normal(size=(60, 40))


def test_values_equal_neurocombats(edges, people, monkeypatch):
    monkeypatch.setattr("bids_brainode.stats.edges.BLOCK", 16)
    theirs = neuroCombat(edges.T, people, "site", ["group", "sex"], ["age"])["data"].T
    assert harmonize(edges, people, ["group", "sex", "age"]) == pytest.approx(theirs, abs=1e-4)


def test_missing_and_constant_features_stay_and_the_rest_is_harmonised(edges, people):
    whole = harmonize(edges, people)
    edges[0, 0] = edges[:20, 1] = edges[1:20, 2] = edges[:, 3] = np.nan
    edges[:, 4] = 0.3
    frame = pd.DataFrame(edges).add_prefix("edge")
    result = harmonize(frame, people)
    assert result.isna().equals(frame.isna())
    assert result["edge4"].to_numpy() == pytest.approx(0.3)
    assert result.to_numpy()[:, 5:] == pytest.approx(whole[:, 5:], abs=0.15)
    assert result["edge0"][1:].to_numpy() == pytest.approx(whole[1:, 0], abs=0.3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p.assign(site=p.group), "group is aliased with site"),
        (lambda p: p.assign(site="A"), "only one site"),
        (lambda p: p.assign(site=p.site.mask(p.index == 3, 99)), "site 99 has one person"),
        (lambda p: p.assign(group=p.group.mask(p.index == 3)), "Row 3 of people has no group"),
    ],
)
def test_what_cannot_be_harmonised_is_refused(edges, people, change, message):
    with pytest.raises(ValueError, match=message):
        harmonize(edges, change(people), ["group"])
