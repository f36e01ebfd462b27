"""`NormativeModel`: fit a reference on controls, and score a person against it. Both levels use these functions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from bids_brainode.arrays import Floats, Integers
from bids_brainode.errors import InputError
from bids_brainode.hyperbrain.detection import DIRECTIONS, Detector, Findings, detect, fit_detector
from bids_brainode.hyperbrain.recording import Recording, pool_runs
from bids_brainode.messages import progress
from bids_brainode.normative.calibration import (
    adjust,
    calibrate_site,
    fit_calibration,
    p_value,
    pool_nulls,
    rank_in,
    z_score,
)
from bids_brainode.normative.covariates import ACQUISITION, SITE, Person, amount_terms, fit_design, level_of, levels_of
from bids_brainode.normative.reference import (
    FOLDS,
    Fold,
    Reference,
    choose_salt,
    fold_of,
    load_reference,
    reference_checksum,
    save_reference,
)
from bids_brainode.timeseries import TimeSeries

# With fewer, no p could fall below 0.05.
FEWEST_CONTROLS_FOR_P = 20
FEWEST_CONTROLS = 3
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
    return detect(detector, pool_runs(person.name, person.load_runs(), detector.known))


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


# Every control enters the typical correlations. The rest of a detector is learned from a sample kept in memory.
MOST_SAMPLED_CONTROLS, MOST_SAMPLED_BYTES = 250, 500_000_000


def fit_reference(
    people: Sequence[Person],
    controls: Sequence[Person],
    *,
    regions: Sequence[str],
    preprocessing: Mapping[str, Any],
    seed: int,
    device: torch.device,
    learn: bool = True,
) -> tuple[Reference, dict[str, Findings]]:
    """Return the reference and the controls' held-out findings. Of other `people`, only covariates are read."""
    rng = np.random.default_rng(seed)
    controls = sorted(controls, key=lambda person: person.name)
    design = fit_design(people)
    count = min(FOLDS, len(controls))
    salt = choose_salt([person.name for person in controls], count, rng)
    folds = np.array([fold_of(person.name, salt, count) for person in controls])
    detectors = _fit_detectors(controls, folds, len(regions), rng, device, learn)
    held_out = progress(controls, "Scoring held-out controls")
    found = [examine(detectors[fold], person) for person, fold in zip(held_out, folds, strict=True)]

    design = replace(design, usual_amount=np.mean([amount_terms(each.amount) for each in found], 0).tolist())
    rows = np.array([design.row(person, each.amount) for person, each in zip(controls, found, strict=True)])
    calibrations = [fit_calibration(rows, design.terms, found, folds != fold) for fold in range(count)]
    nulls = pool_nulls(list(map(adjust, [calibrations[fold] for fold in folds], rows, found)))
    reference = Reference(
        list(regions), dict(preprocessing), salt, design, list(map(Fold, detectors, calibrations)), nulls
    )
    return reference, {person.name: each for person, each in zip(controls, found, strict=True)}


def _fit_detectors(
    controls: Sequence[Person],
    folds: Integers,
    regions: int,
    rng: np.random.Generator,
    device: torch.device,
    learn: bool,
) -> list[Detector]:
    totals = np.zeros((folds.max() + 1, regions, regions))
    sample: list[tuple[int, Recording]] = []
    sampled_bytes = 0
    for number in progress(rng.permutation(len(controls)).tolist(), "Reading controls"):
        person, fold = controls[number], folds[number]
        recording = pool_runs(person.name, person.load_runs(), np.ones(regions, bool))
        totals[fold] += recording.correlation()
        if len(sample) < MOST_SAMPLED_CONTROLS and sampled_bytes < MOST_SAMPLED_BYTES:
            sample.append((fold, recording))
            sampled_bytes += recording.signals.nbytes
    detectors = []
    for fold, fold_rng in enumerate(progress(rng.spawn(len(totals)), "Fitting folds")):
        others = [recording for other, recording in sample if other != fold]
        detectors.append(fit_detector(np.delete(totals, fold, 0).sum(0), others, fold_rng, device, learn=learn))
    return detectors


def add_sites(
    reference: Reference, people: Sequence[Person], controls: Sequence[Person]
) -> tuple[Reference, dict[str, Findings]]:
    """Calibrate on their local controls the sites that are new to `reference`. Also return those controls' findings."""
    if not reference.sites:
        return reference, {}
    found: dict[str, Findings] = {}
    for site in sorted({level_of(person, SITE) for person in people}):
        if reference.design.find(SITE, site) is not None:
            continue
        local = sorted((person for person in controls if level_of(person, SITE) == site), key=lambda p: p.name)
        folds = np.array([fold_of(person.name, reference.salt, len(reference.folds)) for person in local])
        if not local:
            raise InputError(
                f"The site {site!r} is new to the reference, which knows {', '.join(reference.sites)}. "
                "Add controls from that site to calibrate it, or leave its people out."
            )
        old = reference.design
        scanned = {level for name in ACQUISITION if name in old.levels for p in local for level in levels_of(p, name)}
        levels = {**old.levels, SITE: [*reference.sites, site]}
        design = replace(old, levels=levels, absorbed=sorted({*old.absorbed, *scanned}))
        found |= {person.name: examine(reference.fold_for(person.name).detector, person) for person in local}
        rows = np.array([design.row(person, found[person.name].amount) for person in local])
        findings = [found[person.name] for person in local]
        extended = [
            replace(fold, calibration=calibrate_site(fold.calibration, rows, findings, folds != number))
            for number, fold in enumerate(reference.folds)
        ]
        reference = replace(reference, design=design, folds=extended)
    return reference, found


Run: TypeAlias = TimeSeries | pd.DataFrame | ArrayLike
Runs: TypeAlias = Run | Sequence[Run]


class NormativeModel:
    """What is normal in a group of controls, and how far a person departs from it.

    This is the group level's model, and gives its numbers. Series must be denoised, filled and band-passed alike
    for everyone, as the command's `desc-reconstructed` ones are. A region that is not covered is NaN throughout.

    Attributes
    ----------
    reference
        What `fit` learned, or `load` read.

    Examples
    --------
    >>> import numpy as np
    >>> from bids_brainode import NormativeModel
    >>> rng = np.random.default_rng(0)
    >>> def simulate():
    ...     return rng.normal(size=(120, 3)).repeat(10, axis=1) + rng.normal(size=(120, 30))
    >>> model = NormativeModel().fit([simulate() for _ in range(24)], tr=2.0)
    >>> patient = simulate()
    >>> patient[:, [4, 14, 24]] += 2 * rng.normal(size=(120, 1))
    >>> scores = model.score(patient, tr=2.0)
    >>> bool(scores.p < 0.05), sorted(scores.regions.nlargest(3, "z").region)
    (True, ['15', '25', '5'])
    """

    def __init__(self) -> None:
        self._reference: Reference | None = None

    @property
    def reference(self) -> Reference:
        if self._reference is None:
            raise InputError("This NormativeModel knows no controls yet. Call fit, or NormativeModel.load.")
        return self._reference

    @property
    def reference_note(self) -> str:
        """What the number of controls means for the scores."""
        if (controls := self.reference.controls) < FEWEST_CONTROLS_FOR_P:
            return f"The reference has {controls} controls, too few for p-values, so z is a rough guide."
        return f"The reference has {controls} controls, so a person's p and p_fwe cannot fall below 1/{controls + 1}."

    def fit(
        self,
        controls: Sequence[Runs] | Mapping[str, Runs],
        covariates: pd.DataFrame | None = None,
        *,
        tr: float | None = None,
    ) -> "NormativeModel":
        """Learn what is normal, and return this model.

        Parameters
        ----------
        controls
            For each control, a (samples, regions) array, data frame or `TimeSeries`, or a list of their runs.
        covariates
            A row per control, in their order; for a mapping, indexed by its keys. A column of text is a category,
            `site` is the site, and `mean_fd` is head motion.
        tr
            In seconds. A `TimeSeries` has its own.
        """
        names = list(controls) if isinstance(controls, Mapping) else [f"control {n + 1}" for n in range(len(controls))]
        if len(names) < FEWEST_CONTROLS:
            raise InputError(f"There are {len(names)} controls, and a model needs at least {FEWEST_CONTROLS}.")
        table = pd.DataFrame(index=names) if covariates is None else covariates
        if isinstance(controls, Mapping):
            if absent := [name for name in names if name not in table.index]:
                raise InputError(f"The covariates have no row for {absent[0]}. Index them by the controls' names.")
            table, controls = table.loc[names], list(controls.values())
        if len(table) != len(names):
            raise InputError(f"There are {len(names)} controls, but {len(table)} rows of covariates.")
        rows = [row for _, row in table.astype(object).iterrows()]
        people = [_as_person(runs, row, tr, name) for runs, row, name in zip(controls, rows, names, strict=True)]
        regions = people[0].load_runs()[0].names
        for person in people:
            _check_regions(person, regions)
        self._reference, _ = fit_reference(
            people, people, regions=regions, preprocessing={}, seed=0, device=torch.device("cpu")
        )
        return self

    def score(
        self, person: Runs, covariates: Mapping[str, Any] | pd.DataFrame | None = None, *, tr: float | None = None
    ) -> PersonScores:
        """Set one person against the controls.

        Parameters
        ----------
        person
            A run, as for `fit`, or a list of runs, which are pooled.
        covariates
            Their value of each covariate that the model has: a mapping, or one row of a data frame.
        tr
            In seconds. A `TimeSeries` has its own.

        Returns
        -------
        PersonScores
            The person's `z` and `p`, and tables of their `regions` and `hyperedges`.
        """
        if isinstance(covariates, pd.DataFrame):
            if len(covariates) != 1:
                raise InputError(f"One person has one row of covariates, not {len(covariates)}.")
            covariates = covariates.astype(object).iloc[0]
        scored = _as_person(person, {} if covariates is None else covariates, tr, "The person")
        _check_regions(scored, self.reference.regions)
        return score_person(self.reference, scored)

    def save(self, folder: str | Path) -> None:
        """Write `reference.json` and `reference.safetensors` into `folder`."""
        save_reference(self.reference, Path(folder))

    @classmethod
    def load(cls, folder: str | Path) -> "NormativeModel":
        """Read what `save` wrote, or a group level's `group/reference/<analysis>`."""
        model = cls()
        model._reference = load_reference(Path(folder))
        return model


def _as_person(given: Any, covariates: Mapping[str, Any], tr: float | None, name: str) -> Person:
    several = isinstance(given, list | tuple) and all(isinstance(run, TimeSeries) or np.ndim(run) == 2 for run in given)
    runs = [
        run if isinstance(run, TimeSeries) else TimeSeries.from_array(run, tr)
        for run in (given if several else [given])
    ]
    if not runs:
        raise InputError(f"{name} has no run.")
    if any(np.isnan(run.values[:, run.covered]).any() for run in runs):
        raise InputError(f"{name} has censored samples. Fill them with reconstruct, and then filter.")
    values = {
        str(key): np.nan if pd.isna(value) else value if isinstance(value, str) else float(value)
        for key, value in covariates.items()
    }
    return Person(runs[0].participant or name, "", values, lambda: runs)


def _check_regions(person: Person, regions: Sequence[str]) -> None:
    """An array's columns have only their numbers, and are taken to be the regions in order."""
    for run in person.load_runs():
        if len(run.names) != len(regions):
            raise InputError(f"{person.name} has {len(run.names)} regions, and the controls have {len(regions)}.")
        numbers = [str(number + 1) for number in range(len(regions))]
        if run.names != list(regions) and numbers not in (run.names, list(regions)):
            raise InputError(f"{person.name} has other regions than the controls, or another order.")


def open_reference(folder: Path) -> tuple[NormativeModel, str]:
    """A saved model, which is read once unless it changes, and its checksum."""
    digest = reference_checksum(folder)
    return _opened(folder, digest), digest


@lru_cache(maxsize=4)
def _opened(folder: Path, _checksum: str) -> NormativeModel:
    return NormativeModel.load(folder)
