"""Fit a reference on the controls, and score a person against it. Both levels use these, and so give the same z."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr, ndtri

from bids_brainode.arrays import Floats, Mask
from bids_brainode.hyperbrain.controls import FEWEST_IN_MEAN, Control, ControlStatistics, Spread, summarise_controls
from bids_brainode.hyperbrain.detection import DIRECTIONS, Findings, Hyperedge, detect
from bids_brainode.hyperbrain.model import HyperBrain
from bids_brainode.hyperbrain.recording import Recording, pool_runs
from bids_brainode.hyperbrain.scales import network_pairs
from bids_brainode.learning.devices import CPU, with_cpu_fallback
from bids_brainode.messages import progress_of
from bids_brainode.normative.calibration import (
    FISHER_UNIT,
    RULES,
    adjust,
    calibrate_site,
    fit_calibration,
    listed_wide,
    p_value,
    pool_nulls,
    rank_in,
    z_score,
)
from bids_brainode.normative.covariates import (
    ACQUISITION,
    SITE,
    Person,
    Placement,
    amount_terms,
    fit_coding,
    level_of,
    levels_of,
    named_amounts,
)
from bids_brainode.normative.reference import NO_MEMBERS, Fold, Members, Reference, checksums, is_among

FEWEST_CONTROLS = 3
# Controls are read several times. This much of them stays in memory.
MOST_KEPT_BYTES = 500_000_000
# A wide hyperedge names many regions, so it is listed only from this many SDs.
LEAST_WIDE_SCORE = 1.0
# Lacking more than this share of the regions earns a note.
MOST_LACKED = 0.1
REGION_VALUES = ["score", "z", "p", "p_fwe", "connectivity_z"]
NETWORK_COLUMNS = ["network", "other_network", "observed", "expected", "sd", "z", "p", "p_fwe"]
HYPEREDGE_COLUMNS = ["run", "onset", "duration", "regions", "score", "direction", "p", "scale"]
OLD_REFERENCE = (
    "The reference comes from version 0.1, and sees only anomalies of a few regions. Fit it again, by running the "
    "group level on its controls without --reference, to find those of a network, a hemisphere or the whole brain."
)
NO_SITE = "The reference records no site, so its p-values hold only for the scanner that it came from."
SEEN_BEFORE = (
    "The reference knows its controls by their data alone. One of them who was scanned or preprocessed again passes "
    "for a stranger, and looks too normal."
)


@dataclass(frozen=True)
class PersonScores:
    """How unusual a person is. High is unusual, and a p is NaN where it could not be trusted.

    Attributes
    ----------
    score, z, p, rank
        Of the person as a whole. `score` is not calibrated, and a `rank` of 1 is beyond every control.
    regions
        `region`, `score`, `z`, `p` and `p_fwe`, and `connectivity_z`, which is negative for hypoconnectivity.
    networks
        For each pair, the `observed` and `expected` Fisher z with its `sd`, and the signed `z`, `p` and `p_fwe`.
    hyperedges
        `run`, `onset`, `duration`, `regions`, `score`, `direction`, `scale`, and a `p` corrected for the whole search.
    notes
        What a reader must know of this person's scores.
    """

    score: float
    z: float
    p: float
    rank: float
    regions: pd.DataFrame
    networks: pd.DataFrame
    hyperedges: pd.DataFrame
    notes: list[str]


@dataclass(frozen=True)
class Examined:
    """What the detector found in a person. `fitted` if they are a control, and `leaks` if part of their data is."""

    person: Person
    findings: Findings
    fitted: bool = False
    leaks: bool = False


@dataclass(frozen=True)
class Fit:
    """A reference, with what was found in each of its `controls` against the others."""

    reference: Reference
    controls: list[Examined]

    def without(self, name: str) -> Reference:
        """For another scan of one of the controls."""
        fold, (own,) = self.reference.folds[0], (each for each in self.controls if each.person.name == name)
        fold = replace(fold, controls=fold.controls.without(_recording(self.reference, own.person)))
        return _calibrated(
            replace(self.reference, folds=[fold], members=NO_MEMBERS),
            [each for each in self.controls if each is not own],
        )


@dataclass(frozen=True)
class _Unread:
    """A control for whom memory had no room."""

    person: Person
    step: float
    atlas: pd.DataFrame
    covered: Mask

    def within(self, wanted: Mask) -> Recording:
        return pool_runs(self.person.name, self.person.load_runs(), self.step, self.atlas).within(wanted)


def fit_reference(
    controls: Sequence[Person],
    atlas: pd.DataFrame,
    network: HyperBrain,
    preprocessing: Mapping[str, Any] | None = None,
    others: Sequence[Person] = (),
    *,
    spread: Spread = map,
    device: torch.device = CPU,
) -> Fit:
    """Nothing here is random, or depends on anyone's name or place in the list. Of `others`, covariates are checked."""
    coding = fit_coding(controls, others)
    read: list[Control] = []
    sums, used, step, count = [], 0, network.design.windows.step, len(controls)
    loaded = progress_of(spread(partial(_read, step, atlas), controls), count, "Reading controls")
    for (recording, own, size), person in zip(loaded, controls, strict=True):
        fits = (used := used + size) < MOST_KEPT_BYTES
        read.append(recording if fits else _Unread(person, step, atlas, recording.covered))
        sums.append(own)
    order = np.argsort([each.sum() for each in sums], kind="stable").tolist()
    statistics = summarise_controls(read := [read[number] for number in order], spread)
    found = spread(partial(_held_out, network, statistics, device), read)
    found = progress_of(found, count, "Scoring each control against the others")
    examined = [Examined(controls[number], findings, True) for findings, number in zip(found, order, strict=True)]
    totals = np.array([each.sum(0) for each in sums])
    members = Members(np.unique(totals, axis=0), totals[:0], np.unique(np.concatenate(sums), axis=0))
    amounts = [each.findings.amount for each in examined]
    coding = replace(
        coding,
        usual_amount=np.mean([amount_terms(amount) for amount in amounts], 0).tolist(),
        amount_ranges=pd.DataFrame(map(named_amounts, amounts)).agg(["min", "max"]).to_dict("list"),
    )
    reference = Reference(atlas, dict(preprocessing or {}), coding, RULES, [Fold(network, statistics, {})], {}, members)
    return Fit(_calibrated(reference, examined), examined)


def _read(step: float, atlas: pd.DataFrame, person: Person) -> tuple[Recording, Floats, int]:
    """Their recording, its checksums, and its bytes. It keeps its prewhitened signals, which every pass needs."""
    recording = pool_runs(person.name, person.load_runs(), step, atlas)
    return recording, _checksums(person, step, recording), recording.signals.nbytes + recording.broadband.nbytes


def _held_out(network: HyperBrain, everyone: ControlStatistics, device: torch.device, control: Control) -> Findings:
    recording = control.within(everyone.known)
    return _detect(recording, network, everyone.without(recording), device)


def _detect(recording: Recording, network: HyperBrain, controls: ControlStatistics, device: torch.device) -> Findings:
    """Only the network goes to the card. What a reference stores of the controls' data never passes through it."""
    return with_cpu_fallback(lambda place: detect(recording, _placed(network, place), controls), device)[0]


@lru_cache(maxsize=8)
def _placed(network: HyperBrain, device: torch.device) -> HyperBrain:
    return network if network.device == device else deepcopy(network).to(device)


def _calibrated(reference: Reference, controls: Sequence[Examined]) -> Reference:
    found = [each.findings for each in controls]
    people = [reference.coding.place(each.person, each.findings.amount, fitted=True) for each in controls]
    calibration = fit_calibration(people, reference.coding.terms, found)
    nulls = pool_nulls(calibration, reference.rules, people, found)
    return replace(reference, folds=[replace(reference.folds[0], calibration=calibration)], nulls=nulls)


def add_sites(
    reference: Reference, controls: Sequence[Person], spread: Spread = map, device: torch.device = CPU
) -> Reference:
    """Calibrate the sites that are new to `reference`, where they have enough controls of their own."""
    if SITE not in reference.coding.levels:
        return reference
    for site in sorted({level_of(person, SITE) for person in controls}):
        if (old := reference.coding).find(SITE, site) is not None:
            continue
        there = [person for person in controls if level_of(person, SITE) == site]
        local = spread(partial(examine, reference, device=device), there) if len(there) >= FEWEST_IN_MEAN else []
        if len(local := [each for each in local if not each.fitted and not each.leaks]) < FEWEST_IN_MEAN:
            continue
        scanned = {
            level
            for name in ACQUISITION
            if name in old.levels
            for each in local
            for level in levels_of(each.person, name)
        }
        levels = {**old.levels, SITE: [*reference.sites, site]}
        coding = replace(old, levels=levels, absorbed=sorted({*old.absorbed, *scanned}))
        people = [coding.place(each.person, each.findings.amount, fitted=True) for each in local]
        found, step = [each.findings for each in local], reference.folds[0].network.design.windows.step
        sums = [_checksums(each.person, step, _recording(reference, each.person)) for each in local]
        members = Members(
            reference.members.controls,
            np.unique([*reference.members.local, *(each.sum(0) for each in sums)], axis=0),
            np.unique(np.concatenate([reference.members.runs, *sums]), axis=0),
        )
        folds = [replace(fold, calibration=calibrate_site(fold.calibration, people, found)) for fold in reference.folds]
        reference = replace(reference, coding=coding, folds=folds, members=members)
    return reference


def score_person(reference: Reference, person: Person, device: torch.device = CPU) -> PersonScores:
    """Score a person's pooled runs. Call `check_compatible` first."""
    scores = calibrate(reference, examine(reference, person, device))
    return replace(scores, notes=[*scores.notes, *reference_notes(reference, saved=True)])


def examine(reference: Reference, person: Person, device: torch.device = CPU) -> Examined:
    """Run the detector. A control is known by their data, and is taken out of the controls' statistics first."""
    recording, fold, members = _recording(reference, person), reference.fold_for(person.name), reference.members
    sums = _checksums(person, fold.network.design.windows.step, recording)
    recording = recording.within(fold.controls.known)
    is_control, is_local = (is_among(known, sums.sum(0)) for known in (members.controls, members.local))
    controls = fold.controls.without(recording) if is_control else fold.controls
    findings = _detect(recording, fold.network, controls, device)
    fitted = is_control or is_local
    return Examined(person, findings, fitted, not fitted and any(is_among(members.runs, run) for run in sums))


def _checksums(person: Person, step: float, pooled: Recording) -> Floats:
    """Of each run as if it were alone, because pooling drops the regions that another run lacks."""
    if pooled.amount.runs == 1:
        return checksums(pooled)
    alone = (pool_runs(person.name, [run], step) for run in person.load_runs())
    return np.concatenate([checksums(run) for run in alone])


def _recording(reference: Reference, person: Person) -> Recording:
    return pool_runs(person.name, person.load_runs(), reference.folds[0].network.design.windows.step, reference.atlas)


def calibrate(reference: Reference, examined: Examined) -> PersonScores:
    """Turn what the detector found into z and p."""
    person, findings, rules, nulls = examined.person, examined.findings, reference.rules, reference.nulls
    calibration = reference.fold_for(person.name).calibration
    placed = reference.coding.place(person, findings.amount, fitted=examined.fitted)
    adjusted = adjust(calibration, rules, placed, findings)
    if examined.leaks:
        adjusted = {name: np.nan * values for name, values in adjusted.items()}
    beyond = reference.coding.beyond_range(person, reference.controls)
    has_p = reference.controls >= rules.fewest_for_p and not any(beyond.values()) and not examined.leaks

    def p_in(null: str, values: Floats) -> Floats:
        return p_value(nulls[null], values, rules.smooth_tail) if has_p else np.nan * values

    def signed_z(name: str) -> Floats:
        return np.sign(adjusted[name]) * -ndtri(ndtr(-z_score(nulls[name], np.abs(adjusted[name]))) / 2)

    names, p = reference.regions, p_in("regions", adjusted["regions"])
    values = [
        findings.regions,
        z_score(nulls["regions"], adjusted["regions"], rules.smooth_tail),
        p,
        np.maximum(p, p_in("maximum", adjusted["maximum"])),
        signed_z("connectivity") if "connectivity" in calibration else np.full(len(p), np.nan),
    ]
    regions = pd.DataFrame({"region": names, **dict(zip(REGION_VALUES, values, strict=True))})

    if "networks" not in calibration:
        networks = pd.DataFrame(columns=NETWORK_COLUMNS)
    else:
        expected, sd = FISHER_UNIT * np.array(calibration["networks"].predict(placed, findings.networks / FISHER_UNIT))
        p, p_best = (p_in(null, np.abs(adjusted["networks"])) for null in ("networks", "best_network"))
        values = [
            findings.networks,
            expected,
            sd * np.sqrt(placed.shortfall),
            signed_z("networks"),
            p,
            np.maximum(p, p_best),
        ]
        columns = [*zip(*network_pairs(reference.atlas), strict=True), *values]
        networks = pd.DataFrame(dict(zip(NETWORK_COLUMNS, columns, strict=True)))[~np.isnan(findings.networks)]

    mean, sd = calibration["peaks"].predict(placed, findings.peaks)
    sides = [DIRECTIONS.index(edge.direction) for edge in findings.focal]
    scored = [(edge, (edge.score - mean[side]) / sd[side]) for edge, side in zip(findings.focal, sides, strict=True)]
    scored = sorted([*scored, *_best_of_each_scale(listed_wide(rules, adjusted, findings))], key=lambda pair: -pair[1])
    rows = [
        (*span, tuple(names[column] for column in edge.regions), score, edge.direction, p, edge.scale)
        for (edge, score), p in zip(scored, p_in("peak", np.array([score for _, score in scored])), strict=True)
        for span in edge.spans
    ]
    hyperedges = pd.DataFrame(rows, columns=HYPEREDGE_COLUMNS)

    covered = findings.regions[~np.isnan(findings.regions)]
    return PersonScores(
        score=float(np.logaddexp.reduce(covered) - np.log(len(covered))),
        z=z_score(nulls["person"], adjusted["person"], rules.smooth_tail).item(),
        p=p_in("person", adjusted["person"]).item(),
        rank=rank_in(nulls["person"], adjusted["person"]).item(),
        regions=regions,
        networks=networks,
        hyperedges=hyperedges,
        notes=list(_person_notes(reference, examined, beyond, placed)),
    )


def _best_of_each_scale(scored: Sequence[tuple[Hyperedge, float]]) -> list[tuple[Hyperedge, float]]:
    ascending = sorted(scored, key=lambda pair: pair[1])
    return list({edge.scale: (edge, score) for edge, score in ascending if score >= LEAST_WIDE_SCORE}.values())


def _person_notes(
    reference: Reference, examined: Examined, beyond: Mapping[str, bool], placed: Placement
) -> Iterator[str]:
    person = examined.person
    if examined.leaks:
        yield (
            "These runs overlap those of one of the reference's controls, so they would look too normal, and get no "
            "z or p. Score all of that control's runs together, or only runs that the reference has not seen."
        )
    for name, is_far in beyond.items():
        yield (
            f"Their {name} is {person.covariates[name]:.3g}, {'far ' * is_far}outside "
            f"{reference.coding.range_in_words(name)}. It is treated as the nearer end{', and no p is given' * is_far}."
        )
    if unknown := placed.unknown:
        yield (
            f"The reference has under {FEWEST_IN_MEAN} controls with {' or '.join(unknown)}, so the "
            "null is wider, and less will be found."
        )
    if placed.shortfall > 1:
        yield (
            "They have much less data than any control. The null of their mean connectivity is widened for that, "
            "and their other p-values are less sure."
        )
    known = reference.fold_for(person.name).controls.known
    if (lacked := np.isnan(examined.findings.regions[known])).mean() > MOST_LACKED:
        yield (
            f"They lack {lacked.sum()} of the controls' {known.sum()} regions. Nothing can be found in those, and the "
            "rest are predicted less well, which can look unusual."
        )


def reference_notes(reference: Reference, *, saved: bool) -> list[str]:
    """What holds for everyone who is scored against this reference, which is `saved` or was fitted in their study."""
    count, rules, notes = reference.controls, reference.rules, reference_cautions(reference, saved=saved)
    lowest = "is extrapolated from the highest of them" if rules.smooth_tail else "cannot occur"
    floor = f"The null holds {count} held-out controls, so a person's p or p_fwe under 1/{count + 1} {lowest}."
    fit, terms = reference.folds[0].calibration["regions"], np.array(reference.coding.terms)
    if lost := [term for term in dict.fromkeys(terms) if not fit.uncertainty.diagonal()[terms == term].any()]:
        notes.append(
            f"The scores are not adjusted for {', '.join(term.strip('()') for term in lost)}: the effect would rest on "
            "one or two controls, and give them away. The null is wider instead."
        )
    return [*[floor] * (count >= rules.fewest_for_p), *[SEEN_BEFORE] * (saved and len(reference.folds) == 1), *notes]


def reference_cautions(reference: Reference, *, saved: bool) -> list[str]:
    """Those of its notes that must stand beside each person's scores."""
    count, fewest = reference.controls, reference.rules.fewest_for_p
    cautions = {
        f"P-values need {fewest} controls, and there are {count}. Read z as a rough guide.": count < fewest,
        NO_SITE: saved and SITE not in reference.covariates,
        OLD_REFERENCE: not reference.rules.lists_wide,
    }
    return [caution for caution, holds in cautions.items() if holds]
