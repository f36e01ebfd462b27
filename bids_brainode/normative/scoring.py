"""Score one person against a reference. Both levels use these functions, and so give the same z."""

from dataclasses import dataclass
from operator import itemgetter

import numpy as np
import pandas as pd

from bids_brainode.arrays import Floats
from bids_brainode.normative.calibration import adjust
from bids_brainode.normative.detector import Detector, Findings, detect
from bids_brainode.normative.hyperedges import DIRECTIONS
from bids_brainode.normative.nulls import p_value, rank_in, z_score
from bids_brainode.normative.people import Person
from bids_brainode.normative.recording import pool_scans
from bids_brainode.normative.reference import Reference

# With fewer, no p could fall below 0.05.
FEWEST_CONTROLS_FOR_P = 20
HYPEREDGE_COLUMNS = ["run", "onset", "duration", "regions", "score", "direction", "p"]


@dataclass(frozen=True)
class PersonScores:
    """How unusual a person is. High is unusual, and every p is NaN under 20 controls.

    Attributes
    ----------
    score, z, p, rank
        Of the person as a whole. `score` is not calibrated, and a `rank` of 1 is beyond every control.
    regions
        `region`, `score`, `z`, `p` and `p_fwe`, with NaN where a region is not covered.
    hyperedges
        `run`, `onset`, `duration`, `regions`, `score`, `direction`, and a `p` corrected for the whole search.
    """

    score: float
    z: float
    p: float
    rank: float
    regions: pd.DataFrame
    hyperedges: pd.DataFrame


def score_person(reference: Reference, person: Person) -> PersonScores:
    """Score a person's pooled runs. Call `check_compatible` first.

    Examples
    --------
    >>> scores = score_person(load_reference(folder), person)  # doctest: +SKIP
    >>> scores.regions.query("p_fwe < 0.05").region  # doctest: +SKIP
    """
    return calibrate(reference, person, examine(reference.fold_for(person.name).detector, person))


def examine(detector: Detector, person: Person) -> Findings:
    return detect(detector, pool_scans(person.name, person.load_scans(), detector.known))


def calibrate(reference: Reference, person: Person, findings: Findings) -> PersonScores:
    """Turn what the person's own fold found into z and p."""
    calibration, nulls = reference.fold_for(person.name).calibration, reference.nulls
    row = reference.design.row(person, findings.amount)
    adjusted = adjust(calibration, row, findings)

    def p_from(null: Floats, values: Floats) -> Floats:
        return p_value(null, values) if reference.controls >= FEWEST_CONTROLS_FOR_P else np.full_like(values, np.nan)

    regions = pd.DataFrame({"region": reference.regions, "score": findings.regions})
    regions["z"], regions["p"] = z_score(nulls.regions, adjusted.regions), p_from(nulls.regions, adjusted.regions)
    regions["p_fwe"] = np.maximum(regions.p, p_from(nulls.maximum, adjusted.as_maximum))

    hyperedges = []
    for edge in findings.hyperedges:
        score = calibration.peaks.standardise(row, np.array(edge.score))[DIRECTIONS.index(edge.direction)]
        names = tuple(reference.regions[region] for region in edge.regions)
        p = p_from(nulls.peak, score).item()
        hyperedges += [(*span, names, float(score), edge.direction, p) for span in edge.spans]
    hyperedges.sort(key=itemgetter(HYPEREDGE_COLUMNS.index("score")), reverse=True)

    z, p, rank = (read(nulls.person, adjusted.person).item() for read in (z_score, p_from, rank_in))
    return PersonScores(findings.score, z, p, rank, regions, pd.DataFrame(hyperedges, columns=HYPEREDGE_COLUMNS))
