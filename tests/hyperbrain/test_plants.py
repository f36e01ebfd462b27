import numpy as np
import pytest

from bids_brainode.hyperbrain.anomalies import SharedSignal, draw_source, label_hyperedges, plant_signals, time_courses
from bids_brainode.hyperbrain.hypergraph import NOBODY, Hyperedges, Hypergraph


def test_a_source_holds_nothing_that_was_regressed_out_of_the_run(make_scan):
    rng = np.random.default_rng(1)
    nuisance = np.linalg.qr(np.column_stack([np.ones(150), rng.standard_normal((150, 20))]))[0]
    signals = make_scan(regions=200).values
    courses, sizes = time_courses(signals - nuisance @ (nuisance.T @ signals))
    source = draw_source(courses, sizes, SharedSignal(np.arange(3), 0, 75, 0.3), rng)
    assert np.abs(source @ nuisance).max() < 1e-8
    assert source[:75].std() == pytest.approx(1)
    assert source[85:].std() < 0.5


def test_a_plant_is_its_share_of_the_variance_of_its_regions_alone(make_scan):
    scan, source = make_scan(), np.tile([1.0, -1.0], 75)
    planted = plant_signals(scan, [SharedSignal(np.array([1, 5, 9]), 0, 150, 0.3)], [source])
    shares = (planted.values - scan.values).var(axis=0) / planted.values.var(axis=0)
    assert shares == pytest.approx(0.3 * np.isin(np.arange(60), [1, 5, 9]), abs=0.01)


def test_only_clear_cases_are_labelled():
    members = np.array([[0, 1, 2, 7], [0, 1, 7, NOBODY], [0, 6, 7, NOBODY], [0, 1, 2, NOBODY]])
    hyperedges = Hyperedges(members, np.array([0, 0, 0, 1]), np.empty((4, 4, 0)))
    graph = Hypergraph(hyperedges, np.array([0, 50]), 50, np.zeros((8, 8, 1), np.uint8))
    normal, anomalous = label_hyperedges(graph, [SharedSignal(np.arange(4), 0, 50, 0.3)])
    assert normal.tolist() == [2, 3]
    assert anomalous.tolist() == [0]
