import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def people(rng):
    """Three groups at three sites, with a score that only patients have."""
    table = pd.DataFrame(
        {
            "group": np.tile(["control", "patient", "control", "sibling", "patient"], 12),
            "site": np.repeat([7, 8, 9], 20),
            "age": rng.uniform(10, 60, 60),
            "sex": rng.choice(["F", "M"], 60),
        }
    )
    return table.assign(score=np.where(table.group == "patient", rng.normal(size=60), np.nan))


@pytest.fixture
def connectomes(rng):
    """Sixty people's correlations between 24 regions, in three networks of eight."""
    shared = rng.normal(size=(60, 3, 120)).repeat(8, axis=1)
    return np.array([np.corrcoef(series) for series in shared + rng.normal(size=(60, 24, 120))])


@pytest.fixture
def regions():
    return pd.DataFrame({"name": [f"r{number}" for number in range(24)], "network": np.repeat(["A", "B", "C"], 8)})
