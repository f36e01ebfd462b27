"""What a run's uncalibrated scores can and cannot find, beside its strongest partial correlations.

python benchmarks/hyperbrain_planted.py COHORT ATLAS_IMAGE
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from cohort import Cohort, load_cohort
from hyperbrain_common import CPU
from sklearn.metrics import roc_auc_score

from bids_brainode.arrays import Floats, Mask
from bids_brainode.hyperbrain.anomalies import nearest_regions
from bids_brainode.hyperbrain.design import PRESETS
from bids_brainode.hyperbrain.detection import region_scores, score_run
from bids_brainode.hyperbrain.hypergraph import NOBODY, build_hypergraphs, closeness, partial_correlations, pearson
from bids_brainode.hyperbrain.model import load_model
from bids_brainode.io.atlases import read_atlas
from bids_brainode.settings import BUNDLED
from bids_brainode.signal.filtering import band_pass
from bids_brainode.signal.resampling import interpolate
from bids_brainode.timeseries import TimeSeries

Scorer = Callable[[TimeSeries], Floats]
CENSORED_SHARE = 0.3


@dataclass(frozen=True)
class Change:
    """Four regions have `share` of their slow variance replaced, for `duration` of the run."""

    share: float
    duration: float = 1.0
    shared: bool = True
    local: bool = False
    regressed: bool = True


CHANGES = {
    "shared, 30 %": Change(0.3),
    "shared, 80 %": Change(0.8),
    "shared, 50 %, half of the run": Change(0.5, duration=0.5),
    "shared by neighbours, 30 %": Change(0.3, local=True),
    "decoupled, 40 %": Change(0.4, shared=False),
    "shared, 30 %, not regressed": Change(0.3, regressed=False),
}


def surviving_regression(denoised: Floats) -> Floats:
    """The (volumes, volumes) projection onto the time courses that nuisance regression has left in a run."""
    courses, sizes, _ = np.linalg.svd(denoised / denoised.std(axis=0), full_matrices=False)
    left = courses[:, sizes > 0.02 * np.median(sizes)]
    return left @ left.T


def altered(scan: TimeSeries, change: Change, rng: np.random.Generator) -> tuple[TimeSeries, Mask]:
    """Mix in, before the filter, real regions' signals with their phases drawn anew. Training plants differently.

    A real anomaly goes through nuisance regression with the rest of the run. One that is added afterwards
    is alone in the time courses that the regression emptied, and is found for that reason.
    """
    (volumes, regions), tr = scan.values.shape, scan.times[1]
    regress = surviving_regression(scan.values) if change.regressed else np.eye(volumes)
    pool = nearest_regions(scan.coordinates, rng.integers(regions)) if change.local else regions
    chosen = rng.choice(pool, 4, replace=False)
    spectra = np.fft.rfft(scan.values[:, rng.choice(regions, 1 if change.shared else 4)], axis=0)
    sources = regress @ np.fft.irfft(spectra * np.exp(2j * np.pi * rng.random(spectra.shape)), volumes, axis=0)
    sources = sources / band_pass(sources, tr).std(axis=0) * scan.values[:, chosen].std(axis=0)
    difference = (np.sqrt(1 - change.share) - 1) * scan.values[:, chosen] + np.sqrt(change.share) * sources
    length = int(change.duration * volumes)
    during = rng.integers(volumes - length + 1) + np.arange(length)
    mixed = scan.values.copy()
    mixed[:, chosen] += regress[:, during] @ difference[during]
    return replace(scan, values=band_pass(mixed, tr)), np.isin(np.arange(regions), chosen)


def censored(scan: TimeSeries, rng: np.random.Generator) -> TimeSeries:
    """Lose bursts of three volumes, and fill them with straight lines."""
    lost = (rng.random(len(scan.times)) < CENSORED_SHARE).repeat(3)[: len(scan.times)]
    filled = interpolate(np.where(lost[:, None], np.nan, scan.values), scan.times, scan.times, "linear")
    return replace(scan, values=band_pass(filled, scan.times[1]), measured=1.0 - lost)


def strongest_partials(scan: TimeSeries) -> Floats:
    """The mean of each region's three largest partial correlations, leaving out close pairs if they are known."""
    partial, _ = partial_correlations(pearson(scan.values), PRESETS["default"].ridge)
    if scan.coordinates is not None:
        partial[closeness(scan.coordinates) > 0.5] = 0
    return np.sort(partial, axis=1)[:, -3:].mean(axis=1)


def strongest_cliques(scan: TimeSeries) -> Floats:
    """The same hyperedges with the network off: each scores its members' summed coupling, close pairs left out."""
    graphs = build_hypergraphs(scan, PRESETS["default"])
    scores = []
    for graph in graphs:
        present = graph.hyperedges.members != NOBODY
        # The first trait is the coupling less 3, and the second is the part of it with close fellows.
        distant = graph.hyperedges.traits[..., 0] - graph.hyperedges.traits[..., 1]
        scores.append(distant.sum(axis=1, where=present) + present.sum(axis=1))
    return region_scores(graphs, scores)


def without_coordinates(scorer: Scorer) -> Scorer:
    return lambda scan: scorer(replace(scan, regions=scan.regions.assign(x=np.nan)))


def detection(scans: list[TimeSeries], scorer: Scorer) -> dict[str, str]:
    """The region AUC within each person: its mean and 95 % margin."""
    figures = {}
    for label, change in CHANGES.items():
        rng = np.random.default_rng(0)
        cases = (altered(scan, change, rng) for scan in scans)
        aucs = pd.Series([roc_auc_score(chosen, scorer(scan)) for scan, chosen in cases])
        figures[f"region AUC, {label}"] = f"{aucs.mean():.3f} +- {1.96 * aucs.sem():.3f}"
    return figures


def auc_with_interval(high: Floats, low: Floats, rng: np.random.Generator) -> str:
    wins = high[:, None] > low
    draws = [rng.choice(rng.choice(wins, len(high)), len(low), axis=1).mean() for _ in range(1000)]
    return "{:.2f} ({:.2f} to {:.2f})".format(wins.mean(), *np.percentile(draws, [2.5, 97.5]))


def confounding(cohort: Cohort, scans: list[TimeSeries], scorer: Scorer) -> dict[str, str]:
    """What else moves the scores of untouched runs. A person's score is the mean over regions."""
    rng, people = np.random.default_rng(0), cohort.people.loc[[scan.participant for scan in scans]]
    maps, control = np.array([scorer(scan) for scan in scans]), (people.group == "control").to_numpy()
    persons = pd.Series(maps.mean(axis=1), people.index)
    scarce = np.array([scorer(censored(scans[row], rng)).mean() for row in np.flatnonzero(control)])
    within_sites = (persons - persons.groupby(people.site).transform("mean")).pow(2).sum()
    site_share = 1 - within_sites / (len(people) - people.site.nunique()) / persons.var()
    typical = np.mean([np.corrcoef(own, maps.sum(axis=0) - own)[0, 1] for own in maps])
    healthy, patients = persons[control].to_numpy(), persons[~control].to_numpy()
    return {
        "person AUC, patients": auc_with_interval(patients, healthy, rng),
        "person AUC, censored controls": auc_with_interval(scarce, healthy, rng),
        "variance due to site": f"{site_share:.2f}",
        "r of a map with the others' mean": f"{typical:.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("atlas", type=Path, help="the label image of the cohort's regions")
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--weights", type=Path, default=BUNDLED / "hyperbrain.safetensors")
    args = parser.parse_args()
    cohort, centres = load_cohort(args.cohort), read_atlas(args.atlas).coordinates
    model = load_model(args.weights, CPU)
    names = cohort.complete(split=args.split)
    scans = [replace(cohort.scan(name), coordinates=centres) for name in names]
    controls = [scan for scan in scans if cohort.people.group[scan.participant] == "control"]
    scorers = {
        "HyperBrain": lambda scan: score_run(scan, model, seed=0).regions,
        "network off": strongest_cliques,
        "top partials": strongest_partials,
    }
    columns = {}
    for name, scorer in scorers.items():
        columns[name] = detection(controls, scorer) | confounding(cohort, scans, scorer)
        columns[f"{name}, no coordinates"] = detection(controls, without_coordinates(scorer))
    print(f"{len(controls)} controls, {len(scans) - len(controls)} patients")
    print(pd.DataFrame(columns).to_string(na_rep=""))


if __name__ == "__main__":
    main()
