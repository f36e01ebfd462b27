import numpy as np
import pytest

from bids_brainode.hyperbrain.model import load_model
from bids_brainode.signal.filtering import band_pass
from bids_brainode.timeseries import TimeSeries


@pytest.fixture(scope="session")
def make_run():
    """Makes runs at a TR of 2 s. The regions form four networks, and `shared` regions share one more signal."""

    def make(seed=0, *, volumes=150, regions=60, shared=(), during=slice(None)):
        rng = np.random.default_rng(seed)
        networks = rng.standard_normal((volumes, 4))
        denoised = rng.standard_normal((volumes, regions)) + networks[:, 4 * np.arange(regions) // regions]
        denoised[during, list(shared)] += 2 * rng.standard_normal((volumes, 1))[during]
        return TimeSeries.from_array(band_pass(denoised, 2.0), 2.0, participant=f"sub-{seed}")

    return make


@pytest.fixture(scope="session")
def bundled():
    return load_model()
