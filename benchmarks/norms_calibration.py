"""False alarms in controls whom the reference never saw, under other amounts of data and at other sites.

python benchmarks/norms_calibration.py COHORT

Each half of the controls is the reference for the other half.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from cohort import Cohort, load_cohort
from norms_common import analyse, as_person, cohort_parser, long_enough, with_interval
from scipy.stats import binomtest

from bids_brainode.arrays import Floats
from bids_brainode.normative.covariates import Person
from bids_brainode.normative.model import PersonScores, score_person
from bids_brainode.normative.reference import Reference

LEAST_SECONDS, LOCAL_CONTROLS = 240, 5


def false_alarms(scores: Sequence[PersonScores]) -> dict[str, object]:
    alarms = {
        "people, p": [each.p < 0.05 for each in scores],
        "people, any p_fwe": [(each.regions.p_fwe < 0.05).any() for each in scores],
        "people, any hyperedge": [(each.hyperedges.p < 0.05).any() for each in scores],
    }
    regions = with_interval([100 * (each.regions.p.dropna() < 0.05).mean() for each in scores], digits=1)
    return {"n": len(scores), "regions, p": regions} | {name: percentage(hits) for name, hits in alarms.items()}


def percentage(hits: Sequence[bool]) -> str:
    low, high = binomtest(int(np.sum(hits)), len(hits)).proportion_ci()
    return f"{100 * np.mean(hits):.1f} ({100 * low:.1f} to {100 * high:.1f})"


def cut(cohort: Cohort, name: str) -> Person:
    return as_person(cohort, name, cohort.series[name][: round(LEAST_SECONDS / cohort.people.tr[name])])


def censored(series: Floats, tr: float, rng: np.random.Generator) -> Floats:
    """Lose bursts of three volumes, up to 45 % of the run and down to LEAST_SECONDS."""
    bursts = int(min(0.45 * len(series), len(series) - LEAST_SECONDS / tr)) // 3
    lost = np.isin(np.arange(len(series)) // 3, rng.choice(len(series) // 3, bursts, replace=False))
    return np.where(lost[:, None], np.nan, series)


def other_amounts(cohort: Cohort, fitted: pd.Index, held_out: pd.Index) -> dict[str, list[PersonScores]]:
    rng, tr = np.random.default_rng(0), cohort.people.tr
    whole = [as_person(cohort, name) for name in held_out]
    filled = [as_person(cohort, name, censored(cohort.series[name], tr[name], rng)) for name in held_out]
    reference = analyse([as_person(cohort, name) for name in fitted]).reference
    short_reference = analyse([cut(cohort, name) for name in fitted]).reference
    return {
        "untouched": score_all(reference, whole),
        "cut to 240 s": score_all(reference, [cut(cohort, name) for name in held_out]),
        "up to 45 % filled": score_all(reference, filled),
        "reference cut to 240 s": score_all(short_reference, whole),
    }


def other_sites(cohort: Cohort, fitted: pd.Index, held_out: pd.Index) -> dict[str, list[PersonScores]]:
    home = [as_person(cohort, name) for name in fitted]
    visitors = [as_person(cohort, name, group="visitor") for name in held_out]
    local = cohort.people.loc[held_out].groupby("site").head(LOCAL_CONTROLS).index
    extended = analyse([as_person(cohort, name) for name in local], reference=analyse(home).reference).reference
    return {
        "site without controls": score_all(analyse(home + visitors).reference, visitors),
        "new site, 5 local controls": score_all(extended, [each for each in visitors if each.name not in local]),
    }


def score_all(reference: Reference, people: Sequence[Person]) -> list[PersonScores]:
    return [score_person(reference, person) for person in people]


def main() -> None:
    cohort = load_cohort(cohort_parser(__doc__).parse_args().cohort)
    sites = cohort.people.site[long_enough(cohort, 280, group="control")].sample(frac=1, random_state=0)
    every_second_person = sites.groupby(sites).cumcount() % 2 == 0
    every_second_site = sites.isin(sites.value_counts().index[::2])
    scores = defaultdict(list)
    for experiment, half in ((other_amounts, every_second_person), (other_sites, every_second_site)):
        for fitted in (half, ~half):
            for condition, found in experiment(cohort, sites.index[fitted], sites.index[~fitted]).items():
                scores[condition] += found
                print(f"{condition}, one half: {false_alarms(found)}", flush=True)
    print("Per cent under 0.05:")
    print(pd.DataFrame({condition: false_alarms(found) for condition, found in scores.items()}).T.to_string())


if __name__ == "__main__":
    main()
