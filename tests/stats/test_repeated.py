"""The test of all sessions at once, against statsmodels and the textbook's formulas."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.linalg import fractional_matrix_power, helmert, orth
from statsmodels.formula.api import ols
from statsmodels.stats.anova import AnovaRM

from bids_brainode import group_test
from bids_brainode.stats.design import tidy
from bids_brainode.stats.inference import plan
from bids_brainode.stats.levels import LEVELS
from bids_brainode.stats.permutation import Refit
from bids_brainode.stats.repeated_model import RepeatedModel


@pytest.fixture
def visits(rng):
    """Twenty people in three sessions."""
    person = np.repeat(np.arange(20), 3)
    table = pd.DataFrame({"participant_id": person, "session": np.tile(["1", "2", "3"], 20)})
    return table.assign(
        group=np.where(person % 2, "drug", "control"),
        site=np.where(person < 10, "A", "B"),
        age=rng.uniform(20, 60, 20)[person],
        mean_fd=rng.uniform(size=60),
    )


@pytest.fixture
def data(rng):
    return rng.normal(size=(60, 2)) * np.tile([1, 1, 3], 20)[:, None] + rng.normal(0, 5, (20, 2)).repeat(3, axis=0)


def features(*arguments, **options):
    return group_test(*arguments, permutations=19, **options).features


def test_complete_sessions_give_the_anova_of_greenhouse_and_geisser(visits, data):
    found = features(data, visits, "session")
    assert found.term.unique().tolist() == ["session", "session[2]", "session[3]"]
    for values, row in zip(data.T, found.query("term == 'session'").itertuples(), strict=True):
        f = AnovaRM(visits.assign(y=values), "y", "participant_id", ["session"]).fit().anova_table["F Value"].iloc[0]
        spreads = np.linalg.eigvalsh(np.cov(helmert(3) @ values.reshape(20, 3).T))
        dof = spreads.sum() ** 2 / np.square(spreads).sum()
        assert (row.n, row.f, row.dof_effect, row.dof) == pytest.approx((20, f, dof, 19 * dof))
        assert (row.p, row.effect_size) == pytest.approx((stats.f.sf(f, dof, 19 * dof), f / (f + 19)))
        assert np.isnan([row.effect, row.t]).all()


@pytest.mark.parametrize(
    ("term", "name", "reduced", "added"),
    [
        ("session", "session", "mean_fd", "session"),
        ("group:session", "group[drug]:session", "mean_fd + session * (age + site + first_fd)", "group:session"),
    ],
)
@pytest.mark.filterwarnings("ignore:The design matrix is rank")
def test_missed_sessions_and_relatives_give_the_cr2_f_of_a_model_with_each_persons_mean(
    visits, data, term, name, reduced, added
):
    kept = ~visits.index.isin([0, 5, 10, 17, 23, 57, 58])
    visits = visits.assign(y=data[:, 0], family_id=visits.participant_id.clip(3).map("f{}".format))[kept]
    row = features(visits[["y"]].to_numpy(), visits, term, ["age", "mean_fd"]).query("term == @name").iloc[0]
    table = visits[visits.participant_id < 19]
    table = table.assign(first_fd=table.groupby("participant_id").mean_fd.transform("first"))
    small, large = (ols(f"y ~ C(participant_id) + {terms}", table).fit() for terms in (reduced, f"{reduced} + {added}"))
    without, full = (orth(fit.model.exog) @ orth(fit.model.exog).T for fit in (small, large))
    variance = 0
    for members in table.groupby("family_id").indices.values():
        block = np.ix_(members, members)
        inverse = np.linalg.pinv(np.eye(len(members)) - full[block], 1e-8, hermitian=True)
        errors = (
            np.real(fractional_matrix_power(inverse + 1e-12 * np.eye(len(members)), 0.5)) @ large.resid.iloc[members]
        )
        variance += errors @ (full - without)[block] @ errors
    assert (row.n, row.f) == pytest.approx((19, (small.ssr - large.ssr) / variance), rel=1e-4)
    assert row.effect_size == pytest.approx(1 - large.ssr / small.ssr)


def test_a_feature_that_a_visit_lacks_is_tested_on_the_other_visits(visits, data):
    data[[0, 4, 6, 7], 0] = np.nan
    row = features(data, visits, "session").iloc[0]
    kept = ~np.isnan(data[:, 0])
    alone = features(data[kept], visits[kept], "session").iloc[0]
    assert (row.n, row.f, row.p) == pytest.approx((19, alone.f, alone.p))


@pytest.mark.parametrize("term", ["session", "group:session"])
def test_the_shuffle_that_changes_nothing_gives_the_real_f(visits, data, term):
    design = plan(tidy(visits, visits), term, [], [], {})[0][0]
    model = RepeatedModel.of(design, data)
    fit = model.fit(data)
    refit = Refit(model.nuisance, model.complete.clusters, torch.device("cpu"))
    values = torch.from_numpy(fit.residuals.T)
    first, second = refit.pairs
    f, _ = refit.batch(model.tested[:, None], 0).squared_t(values, values[:, first] * values[:, second])
    assert f[:, 0].tolist() == pytest.approx(fit.f, rel=1e-4)


def test_a_passing_change_in_one_group_is_found_at_every_level(visits, connectomes, regions):
    connectomes[(visits.session == "2") & (visits.group == "drug"), :8, :8] *= 0.1
    kept = ~visits.index.isin([0, 5, 11])
    result = group_test(connectomes[kept], visits[kept], "group:session", regions=regions, permutations=199)
    found = {level: getattr(result, level).query("term == 'group[drug]:session' and p_fwe < 0.05") for level in LEVELS}
    for level, table in found.items():
        assert len(table) and table.effect_size.between(0, 1).all(), level
    assert {*found["edges"].region, *found["edges"].other_region} == set(regions.name[:8])
    assert set(found["edges"].n) == {20}


def test_a_session_that_few_have_is_left_out_of_the_joint_test(visits):
    rare = pd.concat([visits, visits[:9:3].assign(session="4")], ignore_index=True)
    designs, refusals = plan(tidy(rare, rare), "session", [], [], {})
    assert designs[0].repeated.levels == ("1", "2", "3")
    assert [sentence.split()[0] for sentence in refusals] == ["session[4]"]


def test_a_scanner_that_changed_with_a_session_is_refused(visits):
    table = tidy(visits.assign(site=np.where(visits.session == "3", "new", "old")), visits)
    designs, refusals = plan(table, "session", [], ["site"], {})
    assert [design.term for design in designs] == ["session[2]"]
    assert refusals[-1].startswith("session cannot be tested") and "aliased with site" in refusals[-1]
