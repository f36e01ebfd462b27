"""Find anomalies planted in held-out controls: with the learned part, without it, and with a linear baseline.

python benchmarks/norms_detection.py COHORT [--split validation] [--unprojected]
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from cohort import load_cohort
from norms_common import analyse, as_person, cohort_parser, long_enough, with_interval
from sklearn.metrics import roc_auc_score

from bids_brainode.arrays import Floats, Mask
from bids_brainode.hyperbrain.recording import standardise
from bids_brainode.normative.covariates import Person
from bids_brainode.normative.model import score_person
from bids_brainode.signal.filtering import band_pass


@dataclass(frozen=True)
class Plant:
    """`share` of the slow variance of `size` regions is replaced, for `part` of the run."""

    source: str
    size: int = 4
    share: float = 0.3
    part: float = 1.0


PLANTS = {
    "sustained": Plant("shared"),
    "transient": Plant("shared", share=0.55, part=0.5),
    "decoupled": Plant("independent", share=0.4),
    "opposed": Plant("opposed", share=0.35),
    "recruited": Plant("another region", share=0.4),
    "large": Plant("shared", size=20, share=0.25),
}


def plant(series: Floats, tr: float, kind: Plant, rng: np.random.Generator, project: bool) -> tuple[Floats, Mask]:
    """With `project`, the change keeps to the run's own time courses, as if it had preceded nuisance regression."""
    series = standardise(series)
    courses, strengths, _ = np.linalg.svd(series, full_matrices=False)
    courses = courses[:, strengths > 0.02 * np.median(strengths)] if project else np.eye(len(series))
    slow = band_pass(series, tr)
    leader, *members = rng.permutation(series.shape[1])[: kind.size + 1]
    noise = standardise(courses @ courses.T @ band_pass(rng.normal(size=(len(series), kind.size)), tr))
    source = {
        "shared": noise[:, :1],
        "independent": noise,
        "opposed": noise[:, :1] * (-1) ** np.arange(kind.size),
        "another region": standardise(slow[:, [leader]]),
    }[kind.source]
    change = (np.sqrt(1 - kind.share) - 1) * slow[:, members] + np.sqrt(kind.share) * source * slow[:, members].std(0)
    length = round(kind.part * len(series))
    during = np.isin(np.arange(len(series)) - rng.integers(len(series) - length + 1), range(length))
    series[:, members] += courses @ courses.T @ (change * during[:, None])
    return series, np.isin(np.arange(series.shape[1]), members)


def linear_baseline(controls: Sequence[Person]) -> Callable[[Person], Floats]:
    """Predict each region from the rest as in the controls, and z-score the residuals' covariance."""

    def correlation(person: Person) -> Floats:
        return np.corrcoef(person.load_runs()[0].signals.T)

    seen = np.array([correlation(person) for person in controls])
    precision = np.linalg.inv(seen.mean(0) + np.eye(seen.shape[1]) / 9)
    filters = precision / precision.diagonal()
    residuals = filters.T @ seen @ filters
    centre, spread = residuals.mean(0), residuals.std(0)

    def score(person: Person) -> Floats:
        z = (filters.T @ correlation(person) @ filters - centre) / spread
        own = z.diagonal().copy()
        np.fill_diagonal(z, 0)
        return np.sort(z)[:, -3:].mean(1) + own / 2

    return score


def main() -> None:
    parser = cohort_parser(__doc__)
    parser.add_argument("--split", default="test")
    parser.add_argument("--unprojected", action="store_true", help="plant into what was regressed out, too")
    args = parser.parse_args()
    cohort, rng = load_cohort(args.cohort), np.random.default_rng(0)
    names = [name for name in long_enough(cohort, 280, group="control") if np.isfinite(cohort.series[name]).all()]
    splits = cohort.people.split
    controls = [as_person(cohort, name) for name in names if splits[name] == "train"]
    sites = {person.covariates["site"] for person in controls}
    scored = [name for name in names if splits[name] == args.split and cohort.people.site[name] in sites]
    print(f"{len(controls)} controls in the reference; two plants of each kind in each of {len(scored)} others")
    references = {"default": analyse(controls).reference, "fixed rule": analyse(controls, learn=False).reference}
    baseline = linear_baseline(controls)

    rows = []
    for label, kind in PLANTS.items():
        for name in scored * 2:
            series, planted = plant(cohort.series[name], cohort.people.tr[name], kind, rng, not args.unprojected)
            person = as_person(cohort, name, series)
            row = {"kind": label, "name": name, "AUC, baseline": roc_auc_score(planted, baseline(person))}
            for model, reference in references.items():
                regions = score_person(reference, person).regions
                row[f"AUC, {model}"] = roc_auc_score(planted, regions.z)
                row[f"p_fwe < 0.05, {model}"] = (regions.p_fwe[planted] < 0.05).mean()
            rows.append(row)
    people = pd.DataFrame(rows).groupby(["kind", "name"], sort=False).mean()
    people = pd.concat([people, pd.concat({"all": people.groupby("name").mean()}, names=["kind"])])
    for figure in ("AUC", "p_fwe < 0.05"):
        people[f"{figure}, gain from learning"] = people[f"{figure}, default"] - people[f"{figure}, fixed rule"]
    print(people.groupby("kind", sort=False).agg(with_interval).T.sort_index().to_string())


if __name__ == "__main__":
    main()
