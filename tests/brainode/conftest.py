import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from bids_brainode.timeseries import TimeSeries


@pytest.fixture(scope="session")
def simulate():
    """Make (signals, times): slow network signals that regions share, plus each region's own white noise."""

    def make(volumes=150, regions=50, tr=2.0, seed=0):
        rng = np.random.default_rng(seed)
        memory = np.exp(-tr / 6)
        networks = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(volumes + 100, 10)), axis=0)[100:]
        signals = networks[:, np.arange(regions) % 10] + 0.6 * rng.normal(size=(volumes, regions))
        return signals / np.sqrt(1.36), tr * np.arange(volumes)

    return make


@pytest.fixture(scope="session")
def scans(simulate):
    runs = [simulate(70, 12, seed=seed) for seed in range(4)]
    centres = np.random.default_rng(0).uniform(-30, 30, (12, 3))
    regions = pd.DataFrame(centres, columns=list("xyz")).assign(region=range(12))
    return [TimeSeries.from_array(x, times=t, regions=regions, participant=str(n)) for n, (x, t) in enumerate(runs)]
