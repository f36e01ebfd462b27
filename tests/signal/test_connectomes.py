import numpy as np

from bids_brainode.measures.connectomes import pearson
from bids_brainode.measures.summaries import EdgeCorrelation, MeanConnectome
from tests.studies import made_up_series


def test_pearson_is_numpys_and_keeps_a_lost_region_in_place():
    signals = made_up_series()
    signals[:, 3] = np.nan
    np.testing.assert_allclose(pearson(signals), np.corrcoef(signals.T), atol=1e-12)


def test_each_edge_is_averaged_in_fishers_z_over_those_who_have_it():
    mean = MeanConnectome(2, 2)
    for r, weight in ((0.2, 1), (0.9, 3), (np.nan, 5)):
        mean.add(np.array([[1, r], [r, 1]]), weight)
    r = np.tanh((np.arctanh(0.2) + 3 * np.arctanh(0.9)) / 4)
    np.testing.assert_allclose(mean.result(), [[1, r], [r, 1]])


def test_qc_fc_is_each_edges_correlation_with_motion():
    rng = np.random.default_rng(0)
    connectomes, motion = rng.uniform(-1, 1, (12, 2, 2)), rng.uniform(0, 1, 12)
    connectomes[:4, 0, 1] = np.nan
    running = EdgeCorrelation(2, 2)
    for connectome, mean_fd in zip(connectomes, motion, strict=True):
        running.add(connectome, mean_fd)
    np.testing.assert_allclose(running.result()[1, 0], np.corrcoef(connectomes[:, 1, 0], motion)[0, 1])
    np.testing.assert_allclose(running.result()[0, 1], np.corrcoef(connectomes[4:, 0, 1], motion[4:])[0, 1])
