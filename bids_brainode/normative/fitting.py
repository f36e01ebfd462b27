"""Fit a reference on the controls, and add new sites to a saved one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from bids_brainode.arrays import Floats, Mask, ParallelMap
from bids_brainode.hyperbrain.controls import FEWEST_IN_MEAN, Control, ControlStatistics, summarise_controls
from bids_brainode.hyperbrain.findings import Findings
from bids_brainode.hyperbrain.model import HyperBrain
from bids_brainode.hyperbrain.recording import Recording, pool_runs
from bids_brainode.hyperbrain.signal_measures import denoised_signals, filtered_signals
from bids_brainode.learning.devices import CPU
from bids_brainode.messages import progress_of
from bids_brainode.normative.calibration import Calibration, calibrate_site, fit_calibration, null_values
from bids_brainode.normative.checksums import NO_MEMBERS, Members, run_checksums
from bids_brainode.normative.coding import Coding, amount_terms, fit_coding, named_amounts
from bids_brainode.normative.completion import completed_connectivity
from bids_brainode.normative.covariates import (
    ACQUISITION,
    SITE,
    Person,
    acquired_trs,
    are_family,
    count_families,
    level_of,
    levels_of,
    relatives_among,
    ways_scanned,
)
from bids_brainode.normative.examination import Examined, detect_on, examine, with_signals
from bids_brainode.normative.nulls import Nulls, pool_nulls
from bids_brainode.normative.privacy import exposed_regions, lost_terms, with_coarse_counts
from bids_brainode.normative.reference import GIVEN, ControlGroup, Reference
from bids_brainode.normative.rules import RULES

FEWEST_CONTROLS = 3
# Controls are read several times. This much of them stays in memory.
MOST_KEPT_BYTES = 500_000_000
# Up to this many controls are fitted again for each of their relatives. With more that would take hours, and one
# family matters so little that it is enough to take it out of the finished regressions, as for a control.
MOST_REFITTED = 60
# Unless it is more than this share of them.
SMALL_FAMILY = 0.1


@dataclass(frozen=True)
class Fit:
    """A reference, with what was found in each of its `controls` against the others, and what each adds to `nulls`."""

    reference: Reference
    controls: list[Examined]
    nulls: list[Nulls]

    def for_control(self, control: Examined) -> Reference:
        """Give the reference with none of this control's relatives in its nulls."""
        return self._with_nulls_less(control.relatives) if control.relatives else self.reference

    def examine_without_family(self, person: Person, device: torch.device) -> tuple[Reference, Examined]:
        """Examine someone who may be a relative of some of the controls, or another scan of one, against the others."""
        family = [each for each in self.controls if are_family(person, each.person)]
        if not family:
            return self.reference, examine(self.reference, person, device)
        recordings = [self.reference.recording_of(each.person) for each in family]
        statistics = self.reference.statistics.without(*recordings)
        reference = replace(self._with_nulls_less(family), statistics=statistics, members=NO_MEMBERS)
        if len(self.controls) > MOST_REFITTED and len(family) <= SMALL_FAMILY * len(self.controls):
            return reference, replace(examine(reference, person, device), relatives=family)
        strangers = [each for each in self.controls if not are_family(person, each.person)]
        reference = _calibrated(reference, strangers).reference
        return reference, examine(reference, person, device)

    def _with_nulls_less(self, family: Sequence[Examined]) -> Reference:
        names = {member.person.name for member in family}
        kept = [place for place, each in enumerate(self.controls) if each.person.name not in names]
        nulls = pool_nulls([self.nulls[place] for place in kept])
        families = count_families([self.controls[place].person for place in kept])
        return replace(self.reference, nulls=nulls, related=len(kept) - families)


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
    group: ControlGroup = GIVEN,
    parallel_map: ParallelMap = map,
    device: torch.device = CPU,
) -> Fit:
    """Fit a reference, holding each control out with their family. Of `others`, the covariates are checked.

    Nothing here is random, or depends on anyone's name or place in the list.
    """
    coding = fit_coding(controls, others)
    count = len(controls)
    loaded = _read_all(controls, network.config.windows.step, atlas, parallel_map)
    loaded.sort(key=lambda control: control.checksums.sum())
    recordings = [control.recording for control in loaded]
    relatives = relatives_among([control.person for control in loaded])
    statistics = with_coarse_counts(summarise_controls(recordings, parallel_map, relatives), count)
    families = [[recordings[member] for member in (place, *kin)] for place, kin in enumerate(relatives)]
    found = parallel_map(partial(_held_out, network, statistics, device), families)
    found = progress_of(found, count, "Scoring each control against the others")
    examined = [
        Examined(control.person, with_signals(findings, control.signals), fitted=True, trs=control.trs)
        for findings, control in zip(found, loaded, strict=True)
    ]
    amounts = [each.findings.amount for each in examined]
    trs = [tr for control in loaded for tr in control.trs]
    coding = replace(
        coding,
        usual_amount=np.mean([amount_terms(amount) for amount in amounts], 0).tolist(),
        amount_ranges=pd.DataFrame(map(named_amounts, amounts)).agg(["min", "max"]).to_dict("list"),
        tr_range=[min(trs), max(trs)],
    )
    reference = Reference(
        atlas=atlas,
        preprocessing=dict(preprocessing or {}),
        network=network,
        statistics=statistics,
        coding=coding,
        calibration={},
        rules=RULES,
        nulls={},
        members=_members(loaded, relatives),
        group=group,
    )
    rows = np.array([each.placed(reference).row for each in examined])
    exposed = exposed_regions(rows, coding.terms, np.array([each.covered for each in recordings]))
    return _calibrated(reference, examined, completed_connectivity(recordings, statistics, exposed))


class _Loaded(NamedTuple):
    person: Person
    recording: Control
    checksums: Floats
    trs: list[float]
    signals: Mapping[str, Floats]


def _read_all(controls: Sequence[Person], step: float, atlas: pd.DataFrame, parallel_map: ParallelMap) -> list[_Loaded]:
    """Read the controls, and keep as many of their recordings as memory has room for."""
    loaded = []
    used = 0
    read = progress_of(parallel_map(partial(_read, step, atlas), controls), len(controls), "Reading controls")
    for (recording, *described, size), person in zip(read, controls, strict=True):
        used += size
        kept = recording if used < MOST_KEPT_BYTES else _Unread(person, step, atlas, recording.covered)
        loaded.append(_Loaded(person, kept, *described))
    return loaded


def _read(
    step: float, atlas: pd.DataFrame, person: Person
) -> tuple[Recording, Floats, list[float], dict[str, Floats], int]:
    """Give a person's recording, checksums, TRs, signal measures and bytes. It keeps its prewhitened signals."""
    runs = person.load_runs()
    recording = pool_runs(person.name, runs, step, atlas)
    size = recording.signals.nbytes + recording.broadband.nbytes
    signals = denoised_signals(runs, atlas, recording.covered) | filtered_signals(runs, atlas, recording.covered)
    return recording, run_checksums(person, step, recording), acquired_trs(runs), signals, size


def _members(controls: Sequence[_Loaded], relatives: Sequence[Sequence[int]]) -> Members:
    # A saved reference cannot take a control's relatives out, so it does not offer to take that control out either.
    is_unrelated = [not kin for kin in relatives]
    totals = np.array([control.checksums.sum(0) for control in controls])[is_unrelated]
    runs = np.concatenate([control.checksums for control in controls])
    return Members(np.unique(totals, axis=0), NO_MEMBERS.local, np.unique(runs, axis=0))


def _held_out(
    network: HyperBrain, everyone: ControlStatistics, device: torch.device, family: Sequence[Control]
) -> Findings:
    """Score the first of a family against the other families."""
    recordings = [member.within(everyone.known) for member in family]
    return detect_on(device, recordings[0], network, everyone.without(*recordings))


def _calibrated(
    reference: Reference, controls: Sequence[Examined], completed: Mapping[str, Floats] | None = None
) -> Fit:
    """Fit the regressions and the nulls. Only a reference that may be saved needs the `completed` connectivity."""
    people = [each.person for each in controls]
    found = [each.findings for each in controls]
    placed = [each.placed(reference) for each in controls]
    relatives = relatives_among(people)
    calibration = fit_calibration(reference.rules, placed, reference.coding.terms, found, completed or {})
    nulls = null_values(calibration, reference.rules, placed, found, relatives)
    lost = lost_terms(np.array([each.row for each in placed]), reference.coding.terms)
    reference = replace(
        reference,
        coding=replace(reference.coding, unadjusted=lost),
        calibration=calibration,
        nulls=pool_nulls(nulls),
        related=len(people) - count_families(people),
    )
    alone = [replace(each, relatives=()) for each in controls]
    linked = [replace(each, relatives=[alone[at] for at in kin]) for each, kin in zip(alone, relatives, strict=True)]
    return Fit(reference, linked, nulls)


def add_sites(
    reference: Reference, controls: Sequence[Person], parallel_map: ParallelMap = map, device: torch.device = CPU
) -> Reference:
    """Calibrate the sites that are new to `reference`, where they have enough local controls."""
    if SITE not in reference.coding.levels:
        return reference
    for site in sorted({level_of(person, SITE) for person in controls}):
        there = [person for person in controls if level_of(person, SITE) == site]
        if reference.coding.find(SITE, site) is not None or len(there) < FEWEST_IN_MEAN:
            continue
        examined = parallel_map(partial(examine, reference, device=device), there)
        local = [each for each in examined if not each.fitted and not each.leaks]
        if len(local) >= FEWEST_IN_MEAN:
            reference = _with_site(reference, site, local)
    return reference


def _with_site(reference: Reference, site: str, local: Sequence[Examined]) -> Reference:
    coding = _coding_with_site(reference.coding, site, local)
    placed = [coding.place(each.person, each.findings.amount, fitted=True) for each in local]
    recordings = [reference.recording_of(each.person) for each in local]
    sums = [
        run_checksums(each.person, reference.step, recording) for each, recording in zip(local, recordings, strict=True)
    ]
    members = Members(
        reference.members.controls,
        np.unique([*reference.members.local, *(each.sum(0) for each in sums)], axis=0),
        np.unique(np.concatenate([reference.members.runs, *sums]), axis=0),
    )

    def refit(old: Reference) -> Calibration:
        completed = completed_connectivity(recordings, old.statistics, np.zeros_like(old.statistics.known))
        return calibrate_site(old.calibration, old.rules, placed, [each.findings for each in local], completed)

    return replace(reference.recalibrated(refit), coding=coding, members=members)


def _coding_with_site(old: Coding, site: str, local: Sequence[Examined]) -> Coding:
    """Add a site's column, which also stands for the ways in which its controls were scanned."""
    people = [each.person for each in local]
    absorbed = {*old.absorbed, *(level for levels in ways_scanned(people).values() for level in levels)}
    for name in ACQUISITION.keys() & old.levels.keys():
        absorbed.update(level for person in people for level in levels_of(person, name))
    coding = replace(old, levels={**old.levels, SITE: [*old.levels[SITE], site]}, absorbed=sorted(absorbed))
    if not old.tr_range:
        return coding
    trs = [*old.tr_range, *(tr for each in local for tr in each.trs)]
    return replace(coding, tr_range=[min(trs), max(trs)])
