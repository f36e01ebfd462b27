"""One fold's detector: what is typical of its controls, and the scorer that it learned from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from bids_brainode.arrays import Floats, Mask
from bids_brainode.normative.anomalies import plant_anomalies
from bids_brainode.normative.conditional import CONFORMITY
from bids_brainode.normative.evidence import gather_evidence
from bids_brainode.normative.features import region_features
from bids_brainode.normative.hyperedges import Hyperedge, strongest_hyperedges
from bids_brainode.normative.recording import Amount, Recording
from bids_brainode.normative.scorer import Scorer, fixed_rule, train_scorer
from bids_brainode.normative.typical import Typical, as_correlation, fit_typical, residuals_of

# The scorer learns from this many regions in all, with at most this many simulations of one control.
SIMULATED_REGIONS = 16_000
MOST_SIMULATIONS_EACH = 4
# A region is scored if half of the controls cover it, or this many.
ENOUGH_COVERAGE = 50


@dataclass(frozen=True)
class Detector:
    """`known` (regions,) marks the regions that enough controls cover."""

    known: Mask
    typical: Typical
    scorer: Scorer


@dataclass(frozen=True)
class Findings:
    """A person's uncalibrated scores.

    Attributes
    ----------
    regions : (regions,)
        NaN where not covered.
    peaks : (directions,)
        The score of the best hyperedge.
    conformity : (1,)
        How well the controls' correlations predict the regions on average. The other scores are relative to
        the person's own regions, so only this one sees a change in all of them.
    """

    regions: Floats
    hyperedges: list[Hyperedge]
    peaks: Floats
    conformity: Floats
    amount: Amount

    @property
    def score(self) -> float:
        """A soft maximum over the regions."""
        covered = self.regions[~np.isnan(self.regions)]
        return float(np.logaddexp.reduce(covered) - np.log(len(covered)))


def fit_detector(
    total: Floats, controls: Sequence[Recording], rng: np.random.Generator, device: torch.device, *, learn: bool
) -> Detector:
    """Fit to `controls`, whose correlations are part of the sum `total`. Without `learn`, use the fixed rule."""
    typical = fit_typical(total, controls)
    coverage = total.diagonal().round()
    known = coverage >= min(coverage.max() / 2, ENOUGH_COVERAGE)
    if not learn:
        return Detector(known, typical, fixed_rule())
    features, labels = [], []
    for number in range(min(SIMULATED_REGIONS // len(total), MOST_SIMULATIONS_EACH * len(controls))):
        control = controls[number % len(controls)]
        planted, directions = plant_anomalies(control, typical.correlation, rng)
        residuals = residuals_of(planted, as_correlation(total - control.correlation()))
        features.append(region_features(gather_evidence(planted, residuals, typical)))
        labels.append(directions[control.covered])
    return Detector(known, typical, train_scorer(np.concatenate(features), np.concatenate(labels), rng, device))


def detect(detector: Detector, recording: Recording) -> Findings:
    residuals = residuals_of(recording, detector.typical.correlation)
    evidence = gather_evidence(recording, residuals, detector.typical)
    scores, leanings = detector.scorer(region_features(evidence))
    scores -= np.median(scores)
    regions = np.full(len(recording.covered), np.nan)
    regions[recording.covered] = scores
    # Scaled so that people differ by about 1, as in the other scores.
    conformity = 10 * np.log(residuals.traits[:, CONFORMITY].mean(keepdims=True).clip(min=0) + 1)
    return Findings(regions, *strongest_hyperedges(recording, evidence, scores, leanings), conformity, recording.amount)
