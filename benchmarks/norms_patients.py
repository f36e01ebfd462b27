"""How well the scores tell real patients from cross-fitted controls, and how well they repeat within a run.

python benchmarks/norms_patients.py COHORT [--already-filtered]
"""

from itertools import pairwise

import numpy as np
from cohort import load_cohort
from norms_common import analyse, as_person, cohort_parser, long_enough, with_interval
from sklearn.metrics import roc_auc_score

from bids_brainode.arrays import Floats
from bids_brainode.normative.model import score_person


def auc(rows: Floats) -> float:
    return roc_auc_score(rows[:, 0], rows[:, 1])


def correlation(rows: Floats) -> float:
    return np.corrcoef(rows.T)[0, 1]


def main() -> None:
    parser = cohort_parser(__doc__)
    parser.add_argument("--already-filtered", action="store_true")
    args = parser.parse_args()
    cohort = load_cohort(args.cohort)
    names = long_enough(cohort, 240)
    study = analyse([as_person(cohort, name, already_filtered=args.already_filtered) for name in names])
    people = study.participants
    print(people.group.value_counts().to_dict())
    print("AUC of z:", with_interval(np.column_stack([~people.control, people.z]), auc))
    for name in cohort.people.filter(["mean_fd", "age"]):
        print(
            f"AUC of {name} alone:", with_interval(np.column_stack([~people.control, cohort.people[name][names]]), auc)
        )
    print("Patients with p < 0.05:", with_interval(people.p[~people.control] < 0.05))
    print("Regions with a corrected contrast:", study.contrasts.query("p_fwe < 0.05").round(4).to_dict("records"))
    print(study.explained.round(3).to_string(index=False))

    halves = [
        [
            score_person(study.reference, as_person(cohort, name, half, already_filtered=args.already_filtered))
            for half in np.array_split(cohort.series[name], 2)
        ]
        for name in names
    ]
    print("Split-half r of a person's region z:", with_interval([a.regions.z.corr(b.regions.z) for a, b in halves]))
    strangers = [one[0].regions.z.corr(other[1].regions.z) for one, other in pairwise(halves)]
    print("  the same between two people:", with_interval(strangers))
    print("Split-half r of the person's z:", with_interval([(a.z, b.z) for a, b in halves], correlation))


if __name__ == "__main__":
    main()
