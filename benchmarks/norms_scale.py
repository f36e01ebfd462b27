"""Time and memory of the group level's statistics, on a study of any size.

python benchmarks/norms_scale.py COHORT PEOPLE [--regions 1000]

The people are the cohort's, repeated with noise. Regions beyond the cohort's are noisy copies too.
"""

import resource
import time
from dataclasses import replace
from functools import partial

import numpy as np
from cohort import Cohort, load_cohort
from norms_common import analyse, as_person, cohort_parser, long_enough

from bids_brainode.normative.covariates import Person
from bids_brainode.normative.model import score_person
from bids_brainode.timeseries import TimeSeries


def noisy_copy(cohort: Cohort, name: str, regions: int, seed: int) -> list[TimeSeries]:
    series = cohort.series[name].take(range(regions), axis=1, mode="wrap")
    noise = 0.5 * series.std(0) * np.random.default_rng(seed).normal(size=series.shape)
    return as_person(cohort, name, series + noise).load_runs()


def main() -> None:
    parser = cohort_parser(__doc__)
    parser.add_argument("people", type=int)
    parser.add_argument("--regions", type=int, default=200)
    args = parser.parse_args()
    cohort = load_cohort(args.cohort)
    names = np.random.default_rng(0).permutation(long_enough(cohort, 240)).tolist()
    people: list[Person] = []
    for number in range(args.people):
        name = names[number % len(names)]
        load = partial(noisy_copy, cohort, name, args.regions, number)
        people.append(replace(as_person(cohort, name), name=str(number), load_runs=load))

    start = time.process_time()
    reference = analyse(people).reference
    print(f"{args.people} people, {args.regions} regions: {time.process_time() - start:.0f} core-seconds")
    print(f"Peak memory, with the cohort's own: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
    start = time.process_time()
    for person in people[:10]:
        score_person(reference, person)
    print(f"Scoring one run: {(time.process_time() - start) / 10:.2f} core-seconds")


if __name__ == "__main__":
    main()
