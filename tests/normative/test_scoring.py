from dataclasses import replace

import numpy as np
import pytest

from bids_brainode.normative.model import score_person


@pytest.fixture
def score(study, make):
    return lambda number, **options: score_person(study.reference, make.person(number, **options))


@pytest.mark.parametrize("options", [{}, {"seconds": 240}, {"filled": (100, 260)}, {"tr": 3.0}], ids=str)
def test_new_controls_are_calibrated_whatever_their_amount_of_data(score, options):
    scores = [score(number, **options) for number in range(1000, 1060)]
    assert 0.025 < np.mean([each.regions.p < 0.05 for each in scores]) < 0.075
    # With a null of 40 and a sample of 60, a true 5 % stays under 20 % in 99 of 100 studies.
    assert np.mean([each.p < 0.05 for each in scores]) < 0.2
    assert np.mean([(each.regions.p_fwe < 0.05).any() for each in scores]) < 0.2


def test_a_transient_coactivation_is_placed_in_its_run_and_time(study, make):
    rng = np.random.default_rng(0)
    scans = [make.scan(rng), make.scan(rng, shared=2.0, during=(200, 360))]
    best = score_person(study.reference, replace(make.person(200), load_runs=lambda: scans)).hyperedges.iloc[0]
    assert set(best.regions) == set(np.take(make.regions, make.planted))
    assert (best.run, best.direction) == (1, "too much")
    assert best.p < 0.05
    assert best.onset + best.duration / 2 == pytest.approx(280, abs=50)


def test_a_lost_region_is_reported_as_too_little_with_its_usual_partners(score):
    scores = score(201, lost=[22])
    assert scores.regions.z.idxmax() == 22
    best = scores.hyperedges.iloc[0]
    assert (best.direction, best.regions[0]) == ("too little", "region 22")
    assert set(best.regions) < {f"region {number}" for number in range(20, 30)}


def test_a_change_in_every_region_is_found(score):
    assert score(202, lost=range(50)).p < 0.05


def test_a_mostly_reconstructed_stretch_yields_no_hyperedge(study, make):
    person = make.person(203, shared=3.0, during=(0, 150))
    [scan] = person.load_runs()
    assert score_person(study.reference, person).hyperedges.query("onset + duration < 290").size
    filled = replace(scan, measured=(scan.times >= 150).astype(float))
    hyperedges = score_person(study.reference, replace(person, load_runs=lambda: [filled])).hyperedges
    assert (hyperedges.onset + hyperedges.duration / 2 >= 150).all()


def test_the_signals_units_do_not_matter(study, people):
    [scan] = people[1].load_runs()
    rescaled = replace(scan, values=scan.values * np.geomspace(1e-3, 1e3, 50) + 100)
    expected = score_person(study.reference, people[1]).regions.z
    found = score_person(study.reference, replace(people[1], load_runs=lambda: [rescaled])).regions.z
    np.testing.assert_allclose(found, expected, atol=1e-2)
