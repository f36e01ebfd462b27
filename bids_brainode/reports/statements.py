"""What the group tests and predictions found and how they were made, in sentences for a paper."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bids_brainode.io.methods import listed
from bids_brainode.reports.tables import ALPHA, counted
from bids_brainode.stats import prediction
from bids_brainode.stats.design import Design, Factor
from bids_brainode.stats.inference import FORMING_P, PERMUTATIONS, GroupTest
from bids_brainode.stats.tangent import SHRINKAGE

KINDS = {
    "pearson": "Pearson correlations in Fisher's z",
    "partial": "partial correlations in Fisher's z",
    "tangent": f"correlation matrices, shrunk by {SHRINKAGE:.0%} towards the identity and projected into the tangent "
    "space at their mean (Varoquaux et al., 2010)",
}
SPOKEN = {"mean_fd": "mean framewise displacement"}


def question(design: Design) -> str:
    """Such as `autism (n = 24) against control (n = 20)`."""
    (factor, *others), count = design.factors, len(design.rows)
    if others:
        return f"the interaction of {listed(map(_factor, design.factors))} (n = {count})"
    if factor.level is None:
        return f"the slope of {_factor(factor)} (n = {count})"
    if factor.paired:
        return f"{_factor(factor)} (paired, n = {count})"
    size = int(design.tested.sum())
    return f"{_level(factor)} (n = {size}) against {factor.reference} (n = {count - size})"


def findings(design: Design, result: GroupTest) -> list[str]:
    """The primary test's outcome, and then the other levels'."""
    edges, regions, networks, components, omnibus = (
        table[table["term"] == design.term] if len(table) else table
        for table in (result.edges, result.regions, result.networks, result.components, result.omnibus)
    )
    if edges["p"].isna().all():
        return [f"For {question(design)}, no edge could be tested: too few people have any, or none varies."]
    found = edges[edges["p_fwe"] < ALPHA]
    primary = f"For {question(design)}, {_share(edges, 'edge')} significant after family-wise correction"
    if len(found):
        counts = {sign: int((np.sign(found["effect"]) == sign).sum()) for sign in (-1, 1)}
        best = found.loc[found["p"].idxmin()]
        primary += (
            f": {listed(f'{count:,} {_direction(design, sign)}' for sign, count in counts.items() if count)}. The "
            f"clearest joins {best['region']} and {best['other_region']} (effect {best['effect']:+.2g}, 95% CI "
            f"{best['ci_low']:+.2g} to {best['ci_high']:+.2g}, corrected p = {best['p_fwe']:.2g})."
        )
    else:
        primary += f" (smallest corrected p = {edges['p_fwe'].min():.2g}). That does not show that there is no effect."
    parts = [f"{_share(regions, 'region')} significant"]
    if len(networks):
        parts.append(f"{_share(networks, 'pair')} significant among the networks")
    parts += [
        f"a component of {counted(row.edges, 'edge')} is {_direction(design, np.sign(row.effect))} "
        f"(corrected p = {row.p_fwe:.2g})"
        for row in components[components["p_fwe"] < ALPHA].head(3).itertuples()
    ] or ["no connected component is significant"]
    mean, pattern = omnibus.itertuples()
    changed = _direction(design, np.sign(mean.effect)) if mean.p_fwe < ALPHA else "not significant"
    return [
        primary,
        f"In the secondary tests, {'; '.join(parts)}. Mean connectivity is {changed} (corrected p = {mean.p_fwe:.2g}), "
        f"and the whole connectome's pattern is {'not ' * (not pattern.p_fwe < ALPHA)}significant (corrected p = "
        f"{pattern.p_fwe:.2g}). A false discovery rate of {ALPHA:.0%} leaves {counted((edges['p_fdr'] < ALPHA).sum(), 'edge')}.",
    ]


def predicted(target: prediction.Target, summary: pd.DataFrame) -> list[str]:
    sentences = []
    for held_out, table in summary.groupby("held_out"):
        rows = table.set_index("model")
        own = rows.loc["connectome"]
        opening = "With whole sites held out"
        if held_out == "people":
            opening = f"In held-out people (n = {own['n']})"
        sentences.append(
            f"{opening}, the connectome predicts {_factor(target.factor)} with an {own['metric']} of {own['value']:.2f} "
            f"(95% CI {own['ci_low']:.2f} to {own['ci_high']:.2f}, p = {own['p']:.2g})"
            + (", which is not better than chance." if own["p"] >= ALPHA else ".")
        )
        if "covariates" in rows.index:
            alone, both = rows["value"][["covariates", "both"]]
            sentences[-1] += f" The covariates alone reach {alone:.2f}, and the two together {both:.2f}."
    return sentences


def sample_methods(included: pd.Series, excluded: pd.Series, atlas: str, regions: int) -> str:
    """`included` has each person's group, and `excluded` each other person's reason."""
    sizes = included.value_counts().sort_index()
    groups = f" ({listed(f'{size} {group}' for group, size in sizes.items())})" * (len(sizes) > 1)
    text = f"The sample comprised {counted(len(included), 'person', 'people')}{groups}"
    if len(excluded):
        reasons = excluded.str.replace(r" \(.*", "", regex=True).value_counts()
        text += f", after excluding {len(excluded)} ({'; '.join(f'{why}: {count}' for why, count in reasons.items())})"
    return f"{text}. Connectomes covered the {regions} regions of {atlas}."


def test_methods(designs: Sequence[Design], result: GroupTest, kind: str) -> str:
    models = [
        f"For {question(design)}, the model {_adjustment(design.covariates, paired=design.baseline is not None)}, and "
        f"the null distribution came from {_shuffles(design, result.schemes[design.term])}."
        for design in designs
    ]
    lacking = (result.edges.groupby("term")["n"].nunique() > 1).any()
    return (
        f"Edges were {KINDS[kind]}. Each was tested in a linear model{', among the people who had it,' * int(lacking)} "
        f"with heteroscedasticity-consistent standard errors (HC2; MacKinnon and White, 1985). {' '.join(models)} "
        "The primary test was of the edges, two-sided, with the family-wise error rate held at 5% for each contrast by "
        "the maximum statistic (Winkler et al., 2014); false discovery rates follow Benjamini and Hochberg (1995). "
        "Secondary tests, each corrected within its own level, were of regions (the mean squared statistic of their "
        f"edges), {'pairs of networks (their mean connectivity), ' * bool(len(result.networks))}connected components "
        f"of edges with p < {FORMING_P:g} and the same sign (by extent; Zalesky et al., 2010), and the whole connectome "
        "(its mean, and its pattern after removing each region's mean)."
    )


def prediction_methods(targets: Mapping[str, prediction.Target], summary: pd.DataFrame, kind: str) -> str:
    each = [
        f"{_factor(target.factor)} (n = {target.persons.max() + 1}"
        f"{f', after removing {_spoken(target.covariates)}' * bool(target.covariates)})"
        for target in targets.values()
    ]
    sites = ", and also with each site held out" * bool((summary["held_out"] == "sites").any())
    return (
        f"Ridge regression on {KINDS[kind]} predicted {listed(each)}, in {prediction.FOLDS}-fold cross-validation over "
        f"people{sites}. Every step was fitted on the training people alone, with the penalty chosen by restricted "
        f"maximum likelihood. Intervals come from {prediction.BOOTSTRAPS:,} bootstrap samples of people, and p-values "
        f"from {prediction.PERMUTATIONS:,} permutations of the target."
    )


def _spoken(columns: Sequence[str]) -> str:
    return listed(SPOKEN.get(name, name) for name in columns)


def _level(factor: Factor) -> str:
    return f"{factor.level}" if factor.column == "group" else f"{factor.column} {factor.level}"


def _factor(factor: Factor) -> str:
    return _spoken([factor.column]) if factor.level is None else f"{_level(factor)} against {factor.reference}"


def _share(table: pd.DataFrame, noun: str) -> str:
    found = int((table["p_fwe"] < ALPHA).sum())
    return f"{f'{found:,}' if found else 'none'} of {counted(table['p'].count(), noun)} {'are' if found > 1 else 'is'}"


def _direction(design: Design, sign: float) -> str:
    factor, *others = design.factors
    if others:
        return "positive" if sign > 0 else "negative"
    side = "higher" if sign > 0 else "lower"
    return f"{side} with greater {_factor(factor)}" if factor.level is None else f"{side} in {_level(factor)}"


def _adjustment(covariates: Sequence[str], *, paired: bool) -> str:
    adjusted = f"adjusted for {_spoken(covariates)}" if covariates else "had no covariates"
    return f"was of each person's change and {adjusted}" if paired else adjusted


def _shuffles(design: Design, schemes: Sequence[str]) -> str:
    within = f" within {listed(design.within)}" * bool(design.within)
    parts = [f"{PERMUTATIONS:,} {scheme}{within * (scheme == 'permutations')}" for scheme in schemes]
    return listed(parts) + ", taking the larger p" * (len(parts) > 1)
