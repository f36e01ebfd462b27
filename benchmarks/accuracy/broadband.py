"""What the broadband connectome is worth in scan time, how far it follows motion, and whether less data shifts it.

Each edge of a connectome from one end of the run is correlated, over people, with the usual connectome of the other
end. The Spearman-Brown formula turns that into the scan time that the usual connectome would need. The table needs a
column `mean_fd` for QC-FC.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from benchmarks.cohort import load_cohort
from bids_brainode import connectome
from bids_brainode.arrays import Floats
from bids_brainode.signal.filtering import band_pass
from bids_brainode.signal.resampling import interpolate


def filtered(values: Floats, tr: float, low_pass: float, weighted: bool = False) -> Floats:
    """Pearson's r over the kept volumes. The rival that is `weighted` evens out the volumes' sizes."""
    times = tr * np.arange(len(values))
    series = band_pass(interpolate(values, times, times, "linear"), tr, 0.01, min(low_pass, 0.45 / tr))
    series = series[~np.isnan(values).all(1)]
    for _ in range(2 * weighted):
        series = (series - series.mean(0)) / series.std(0)
        series /= np.sqrt(np.linalg.norm(series, axis=1, keepdims=True))
    return np.corrcoef(series.T)


METHODS: dict[str, Callable[[Floats, float], Floats]] = {
    "usual": partial(filtered, low_pass=0.08),
    "up to 0.2 Hz": partial(filtered, low_pass=0.2),
    "that, weighted": partial(filtered, low_pass=0.2, weighted=True),
    "broadband": lambda values, tr: connectome(values, "broadband", tr=tr).to_numpy(),
}


def third_censored(values: Floats, rng: np.random.Generator) -> Floats:
    """In bursts of a few volumes, as motion censors."""
    unrest = gaussian_filter1d(rng.normal(size=len(values)), 1)
    return np.where((unrest > np.quantile(unrest, 2 / 3))[:, None], np.nan, values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--split", default="test", help="where the cohort has splits")
    parser.add_argument("--seconds", type=float, default=170, help="taken from either end of the run")
    options = parser.parse_args()
    cohort, rng = load_cohort(options.cohort), np.random.default_rng(0)
    people = cohort.people.loc[cohort.complete(**{"split": options.split} if "split" in cohort.people else {})]
    volumes = (options.seconds / people.tr).astype(int)
    people = people[[len(cohort.series[name]) >= 2 * count for name, count in volumes.items()]]
    people = people[people.groupby("site").site.transform("size") >= 5]
    whole = [cohort.series[name] for name in people.index]
    ends = [
        [run[::way][:count][::way] for run, count in zip(whole, volumes[people.index], strict=True)] for way in (1, -1)
    ]
    censored = [[third_censored(run, rng) for run in end] for end in ends]
    upper = np.triu_indices(whole[0].shape[1], 1)

    def edges(method: str, runs: list[Floats]) -> Floats:
        return np.array([METHODS[method](run, tr)[upper] for run, tr in zip(runs, people.tr, strict=True)])

    def within_sites(values: Floats) -> Floats:
        centred = np.array(values, float)
        for members in people.groupby("site").indices.values():
            centred[members] -= centred[members].mean(0)
        return centred / centred.std(0)

    usual = [within_sites(edges("usual", end)) for end in ends]
    retest = np.mean(usual[0] * usual[1])

    def worth(pair: list[Floats]) -> float:
        reliability = (
            np.mean([within_sites(own) * other for own, other in zip(pair, usual[::-1], strict=True)]) ** 2 / retest
        )
        return reliability / (1 - reliability) * (1 - retest) / retest

    rows = {}
    for method in METHODS:
        short, holed = ([edges(method, end) for end in pair] for pair in (ends, censored))
        rows[method] = {
            "worth": worth(short),
            "worth, a third censored": worth(holed),
            "mean r": np.mean(short),
            "its shift, a third censored": np.mean(holed) - np.mean(short),
            "its shift, a stretch against the run": np.mean(short) - edges(method, whole).mean(),
        }
        if "mean_fd" in people and people.mean_fd.notna().all():
            motion = within_sites(np.log(people[["mean_fd"]].to_numpy()))
            rows[method]["QC-FC"] = np.median(np.abs(np.mean(motion * within_sites(short[0]), 0)))
    print(f"{len(people)} people\n{pd.DataFrame(rows).round(3).to_string()}")


if __name__ == "__main__":
    main()
