import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_brainode.signal.denoising import nuisance_basis, passband_dof, regress, varying_regions


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    volumes, columns = draw(st.integers(40, 90)), draw(st.integers(1, 10))
    kept = rng.random(volumes) > draw(st.floats(0, 0.4))
    return rng.normal(100, 5, (volumes, 4)), rng.normal(size=(volumes, columns)), kept, rng


def denoise(signals, confounds, kept):
    return regress(signals, nuisance_basis(confounds, kept), kept)


@given(problems())
def test_residuals_are_those_of_least_squares_on_the_kept_volumes(problem):
    signals, confounds, kept, _ = problem
    design = np.column_stack([np.ones(kept.sum()), confounds[kept]])
    expected = signals[kept] - design @ np.linalg.lstsq(design, signals[kept])[0]
    residuals = denoise(signals, confounds, kept)
    np.testing.assert_allclose(residuals[kept], expected, atol=1e-9)
    assert np.isnan(residuals[~kept]).all()


@given(problems())
def test_flagged_volumes_are_never_read(problem):
    signals, confounds, kept, _ = problem
    spoilt = [np.where(kept[:, None], values, np.inf) for values in (signals, confounds)]
    np.testing.assert_array_equal(denoise(*spoilt, kept), denoise(signals, confounds, kept))


@given(problems())
def test_units_repeats_and_constants_in_the_confounds_change_nothing(problem):
    signals, confounds, kept, rng = problem
    scaled = confounds * 10.0 ** rng.integers(-9, 9, confounds.shape[1])
    awkward = np.column_stack([scaled, confounds[:, 0], np.zeros(len(kept))])
    np.testing.assert_allclose(denoise(signals, awkward, kept), denoise(signals, confounds, kept), atol=1e-8)


def test_a_region_that_is_constant_or_pure_nuisance_does_not_vary():
    confounds, noise = np.random.default_rng(0).normal(size=(2, 50, 1))
    signals, kept = np.column_stack([np.full(50, 1000.0), 1000 + confounds, 1000 + noise]), np.ones(50, bool)
    assert varying_regions(denoise(signals, confounds, kept), signals).tolist() == [False, False, True]


def test_only_regressors_in_the_pass_band_cost_degrees_of_freedom():
    kept = np.ones(200, bool)
    cosines = np.cos(np.pi * np.outer(np.arange(200) + 0.5, np.arange(200)) / 200)

    def left(orders):
        return passband_dof(nuisance_basis(cosines[:, orders], kept), kept, 2, 0.01, 0.08)

    # Cosine k has k / 800 Hz, so the band holds those from 8 to 64.
    assert left([1, 2, 100]) == pytest.approx(57)
    assert left([10, 20, 30]) == pytest.approx(54)


def test_more_regressors_than_volumes_leave_nothing():
    kept = np.arange(100) < 20
    basis = nuisance_basis(np.random.default_rng(0).normal(size=(100, 30)), kept)
    assert passband_dof(basis, kept, 2, 0, 0) == 0
