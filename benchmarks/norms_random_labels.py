"""Label real people at random, before any fitting, and count the studies that show a corrected contrast.

python benchmarks/norms_random_labels.py COHORT [--draws 100] [--fixed-rule]

The largest site has 8 controls and 62 patients. In the next three, three quarters are controls.
"""

import numpy as np
import pandas as pd
from cohort import load_cohort
from norms_common import analyse, as_person, cohort_parser, long_enough, with_interval

from bids_brainode.normative.study import StudyResult

# Controls and patients at each site, from the largest down.
SITES = [(8, 62), (18, 6), (18, 6), (18, 6)]


def false_findings(study: StudyResult) -> dict[str, float]:
    """The patients are like the controls, so each share should be 0.05."""
    patients = study.participants.query("not control")
    regions = study.regions[study.regions.participant_id.isin(patients.participant_id)].dropna()
    shares = {
        "any corrected contrast": study.contrasts.p_fwe.min() < 0.05,
        "contrasts, p": (study.contrasts.p.dropna() < 0.05).mean(),
        "patients, p": (patients.p < 0.05).mean(),
        "patients, any p_fwe": regions.participant_id[regions.p_fwe < 0.05].nunique() / len(patients),
        "patients' regions, p": (regions.p < 0.05).mean(),
    }
    return {name: float(share) for name, share in shares.items()}


def main() -> None:
    parser = cohort_parser(__doc__)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--fixed-rule", action="store_true", help="switch the learned part off, which is much faster")
    args = parser.parse_args()
    cohort = load_cohort(args.cohort)
    sites = cohort.people.site[long_enough(cohort, 240)]
    draws = []
    for draw in range(args.draws):
        rng, people = np.random.default_rng(draw), []
        for site, counts in zip(sites.value_counts().index, SITES, strict=False):
            names = rng.choice(sites.index[sites == site], sum(counts), replace=False)
            groups = np.repeat(["control", "patient"], counts).tolist()
            people += [as_person(cohort, name, group=group) for name, group in zip(names, groups, strict=True)]
        draws.append(false_findings(analyse(people, seed=draw, learn=not args.fixed_rule)))
        print(draw, draws[-1], flush=True)
    table = pd.DataFrame(draws)
    print(f"{table['any corrected contrast'].sum():.0f} of {args.draws} draws show a corrected contrast")
    print(table.apply(with_interval).to_string())


if __name__ == "__main__":
    main()
