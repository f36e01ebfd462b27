"""Held-out prediction of a group or a measure, by ridge regression on the edges.

Everything is fitted on the training people alone: the tangent reference, each edge's scale, the covariates' effects and
the penalty. The ridge is solved through the people x people kernel, so that a shuffled target costs next to nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.special import expit
from scipy.stats import rankdata

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.stats.design import PERSON, TINY, Factor, UnanswerableError, coded, is_number, make_design
from bids_brainode.stats.edges import Features, as_features
from bids_brainode.stats.permutation import orders_within, worker_threads

FOLDS, PERMUTATIONS, BOOTSTRAPS = 10, 1_000, 1_000
FEWEST_PEOPLE = 10
# Each fold that is being fitted may hold a copy of the connectomes.
MOST_BYTES = 2_000_000_000
# In units of the kernel's mean eigenvalue.
PENALTIES = np.geomspace(0.03, 10, 12)
MODELS = ("connectome", "covariates", "both")


@dataclass(frozen=True)
class Target:
    """What to predict, and for which `rows` of the data. The other fields have an entry for each of those."""

    factor: Factor
    rows: Integers
    observed: Floats
    table: pd.DataFrame
    covariates: tuple[str, ...]
    blocks: tuple[str, ...]

    @property
    def is_measure(self) -> bool:
        return self.factor.level is None

    @property
    def persons(self) -> Integers:
        return pd.factorize(self.table[PERSON], sort=True)[0]

    def metric(self, observed: Floats, predicted: Floats) -> Floats:
        return (correlation if self.is_measure else auc)(observed, predicted)


@dataclass(frozen=True)
class Prediction:
    """`scores` has each row's held-out prediction, and `summary` how well each model did."""

    scores: pd.DataFrame
    summary: pd.DataFrame


def make_target(table: pd.DataFrame, factor: Factor, covariates: Sequence[str], blocks: Sequence[str]) -> Target:
    """Choose from a tidy `table` those who can be predicted, and refuse a target that the covariates give away."""
    names = [name for name in dict.fromkeys([*blocks, *covariates]) if name != factor.column]
    if factor.level is not None:
        table = table[table[factor.column].isin([factor.level, factor.reference])]
    table = table.dropna(subset=[factor.column, *names])
    observed = table[factor.column] if factor.level is None else table[factor.column] == factor.level
    sides = [table] if factor.level is None else [table[observed], table[~observed]]
    if (fewest := min(side[PERSON].nunique() for side in sides)) < (needed := 2 * FEWEST_PEOPLE // len(sides)):
        raise UnanswerableError(f"prediction needs {needed} people{' on each side' * (len(sides) - 1)}, not {fewest}")
    apart = table.assign(**{PERSON: table.index})
    design = make_design(apart, [Factor(factor.column, factor.level, factor.reference)], names, blocks)
    return Target(factor, table.index.to_numpy(), observed.to_numpy(float), table, design.covariates, design.within)


def assign_folds(target: Target, rng: np.random.Generator) -> Integers:
    """Deal people, with all their rows, into folds that are alike in the target, and for groups in site."""
    persons = target.persons
    first = np.unique(persons, return_index=True)[1]
    usual = np.bincount(persons, target.observed) / np.bincount(persons)
    rank = rankdata(usual, "ordinal") // FOLDS if target.is_measure else usual
    order = np.lexsort((rng.random(len(first)), _strata(target)[first] * (not target.is_measure), rank))
    return (np.argsort(order) % FOLDS)[persons]


def predict(
    connectomes: Floats,
    kind: str,
    target: Target,
    *,
    folds: Integers | None = None,
    seed: int = 0,
    nprocs: int = 1,
    permutations: int = PERMUTATIONS,
) -> Prediction:
    """Cross-validate over folds of people, and over whole sites if there are several."""
    rng = np.random.default_rng(seed)
    schemes = {"people": assign_folds(target, rng) if folds is None else folds}
    if "site" in target.blocks:
        sites = _site_folds(target.table)
        if len(sites) - np.bincount(sites).max() >= 2 * FEWEST_PEOPLE:
            schemes["sites"] = sites
    scores = pd.DataFrame({PERSON: target.table[PERSON], "target": str(target.factor), "observed": target.observed})
    resamples = _resamples(target.persons, rng)
    outcomes, summary = np.column_stack([target.observed, _shuffled(target, permutations, rng)]), []
    for held_out, folds in schemes.items():
        departures, predicted = np.empty((len(MODELS), *outcomes.shape)), np.empty((len(MODELS), len(folds)))
        tests = [folds == fold for fold in np.unique(folds)]
        with worker_threads(max(1, min(nprocs, MOST_BYTES // connectomes.nbytes))) as pool:
            for test, own in zip(
                tests, pool.map(partial(_fold, connectomes, kind, target, outcomes), tests), strict=True
            ):
                departures[:, test], predicted[:, test] = own, _as_prediction(target, own[..., 0], ~test)
        suffix = "" if held_out == "people" else "_new_site"
        scores[f"predicted{suffix}"], scores[f"fold{suffix}"] = predicted[0], folds + 1
        # Shuffling within sites keeps what site tells, so it is a null for the connectome alone.
        real, *chance = target.metric(outcomes, departures[0])
        p = {"connectome": (1 + np.sum(~np.less(chance, real - TINY))) / (1 + len(chance))}
        for model, own in zip(MODELS if target.covariates else MODELS[:1], predicted, strict=False):
            row = {"target": str(target.factor), "held_out": held_out, "model": model, "n": target.persons.max() + 1}
            summary.append(row | _judge(target, own, resamples) | {"p": p.get(model, np.nan)})
    return Prediction(scores, pd.DataFrame(summary))


def _strata(target: Target) -> Integers:
    return target.table.groupby(list(target.blocks) or np.zeros(len(target.rows))).ngroup().to_numpy()


def _site_folds(table: pd.DataFrame) -> Integers:
    """A fold for each site. Sites that share a person are held out together."""
    folds = table["site"].factorize(sort=True)[0]
    for own in table.groupby(PERSON).indices.values():
        folds[np.isin(folds, folds[own])] = folds[own].min()
    return np.unique(folds, return_inverse=True)[1]


def _shuffled(target: Target, count: int, rng: np.random.Generator) -> Floats:
    """(rows, count) targets, exchanged between people of one site, and also within people if they change there."""
    persons, observed = target.persons, target.observed
    _, first, visits = np.unique(persons, return_index=True, return_counts=True)
    blocks = _strata(target)[first]
    if np.array_equal(observed[first][persons], observed):
        return observed[first][orders_within(blocks, rng.random((count, len(first))))].T[persons]
    # Shuffling within people alone would leave a measure such as age nearly as it is. Each person takes all the
    # values of another who came as often.
    donors = orders_within(blocks * (visits.max() + 1) + visits, rng.random((count, len(first))))
    shuffled = np.empty((len(persons), count))
    rows = np.argsort(np.argsort(donors)[:, persons] + rng.random((count, len(persons))))
    shuffled[np.argsort(persons, kind="stable")] = observed[rows].T
    return shuffled


def _fold(connectomes: Floats, kind: str, target: Target, outcomes: Floats, test: Mask) -> Floats:
    """(models, test rows, outcomes) predicted departures from the training mean, learned from the other rows."""
    train = ~test
    covariates, known = _covariates(target, train), outcomes[train]
    from_covariates = covariates @ np.linalg.pinv(covariates[train], TINY)
    kernel = _kernel(as_features(connectomes, kind, target.rows[train]), target.rows, train)
    # In the space that the covariates leave, the ridge sees neither their effect on the edges nor on the target.
    free = null_space(covariates[train].T, TINY)
    across = (kernel[test] - from_covariates[test] @ kernel[train]) @ free
    values, vectors = np.linalg.eigh(free.T @ kernel[train] @ free)
    rotated = (free @ vectors).T @ known
    spectra = values.clip(0) + PENALTIES[:, None] * max(values.mean(), TINY)
    # Restricted maximum likelihood picks each outcome's penalty.
    cost = np.log(spectra).mean(1)[:, None] + np.log((1 / spectra) @ rotated**2 + 1e-300)
    brain = across @ vectors @ (rotated / spectra[cost.argmin(0)].T)
    expected = from_covariates[test] @ known - known.mean(0)
    return np.stack([brain, expected, brain + expected])


def _as_prediction(target: Target, departures: Floats, train: Mask) -> Floats:
    """For groups, the discriminant's probability at even odds, which a fold's share of patients cannot move."""
    known = target.observed[train]
    return known.mean() + departures if target.is_measure else expit(departures / max(known.var(), TINY))


def _covariates(target: Target, train: Mask) -> Floats:
    """An intercept and the covariates. A level that training lacks, such as a new site, counts as the average one."""
    columns = [np.ones((len(train), 1))]
    for name in target.covariates:
        values = target.table[name]
        centred = coded(values) - coded(values)[train].mean(0)
        columns.append(centred if is_number(values) else centred * values.isin(values[train]).to_numpy()[:, None])
    return np.column_stack(columns)


def _kernel(features: Features, rows: Integers, train: Mask) -> Floats:
    """(rows, training rows) products of the standardised features. A missing one counts as the training mean."""
    kernel = np.zeros((len(rows), train.sum()))
    for _, block in features.blocks():
        values, count = block[rows], np.isfinite(block[rows[train]]).sum(0).clip(1)
        centred = np.nan_to_num(values - np.nansum(values[train], axis=0) / count)
        sd = np.sqrt(np.square(centred[train]).sum(0) / count)
        scaled = (centred / np.where(sd > TINY, sd, np.inf)).astype(np.float32)
        kernel += scaled @ scaled[train].T
    return kernel


def _resamples(persons: Integers, rng: np.random.Generator) -> list[Integers]:
    """Bootstrap samples of people, as rows."""
    count, rows = persons.max() + 1, np.arange(len(persons))
    return [rows.repeat(times[persons]) for times in rng.multinomial(count, np.full(count, 1 / count), BOOTSTRAPS)]


def _judge(target: Target, predicted: Floats, resamples: Sequence[Integers]) -> dict[str, str | float]:
    samples = [np.arange(len(predicted)), *resamples]
    value, *again = (float(target.metric(target.observed[rows], predicted[rows])) for rows in samples)
    low, high = np.nanquantile(again, [0.025, 0.975])
    return {"metric": "r" if target.is_measure else "AUC", "value": value, "ci_low": low, "ci_high": high}


def auc(observed: Floats, predicted: Floats) -> Floats:
    """The area under the ROC curve for each column; NaN where one group is absent."""
    cases = observed.sum(0)
    pairs = cases * (len(observed) - cases)
    return ((rankdata(predicted, axis=0) * observed).sum(0) - cases * (cases + 1) / 2) / np.where(pairs, pairs, np.nan)


def correlation(observed: Floats, predicted: Floats) -> Floats:
    one, other = observed - observed.mean(0), predicted - predicted.mean(0)
    spread = np.sqrt(np.square(one).sum(0) * np.square(other).sum(0))
    return (one * other).sum(0) / np.where(spread, spread, np.nan)
