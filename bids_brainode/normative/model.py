"""`NormativeModel`: the group level's reference, for arrays and data frames."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from bids_brainode.errors import InputError
from bids_brainode.hyperbrain.model import load_model
from bids_brainode.learning.devices import choose_device
from bids_brainode.normative.covariates import Person
from bids_brainode.normative.reference import Reference, load_reference, reference_checksum, save_reference
from bids_brainode.normative.scoring import FEWEST_CONTROLS, PersonScores, fit_reference, score_person
from bids_brainode.timeseries import TimeSeries, as_series, region_table

Run: TypeAlias = TimeSeries | pd.DataFrame | ArrayLike
Runs: TypeAlias = Run | Sequence[Run]


class NormativeModel:
    """What is normal in a group of controls, and how far a person departs from it.

    This is the group level's model, and gives its numbers. Series must be denoised, filled and band-passed alike
    for everyone, as the command's `desc-reconstructed` ones are. A region that is not covered is NaN throughout.

    Parameters
    ----------
    weights
        A `hyperbrain.safetensors` of the default preset to `fit` with, instead of the bundled one.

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

    def __init__(self, weights: str | Path | None = None) -> None:
        self.weights = weights
        self._reference: Reference | None = None

    @property
    def reference(self) -> Reference:
        if self._reference is None:
            raise InputError("This NormativeModel knows no controls yet. Call fit, or NormativeModel.load.")
        return self._reference

    def fit(
        self,
        controls: Sequence[Runs] | Mapping[str, Runs],
        covariates: pd.DataFrame | None = None,
        *,
        tr: float | None = None,
        regions: pd.DataFrame | None = None,
        device: str | torch.device = "auto",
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
        regions
            A row per region: `region`, and any of `network`, `hemisphere`, `x`, `y` and `z`. By default, the first
            control's.
        device : {"auto", "cpu", "cuda"}
            Where the network runs. The model can then score on any device.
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
        atlas = people[0].load_runs()[0].regions if regions is None else region_table(regions)
        for person in people:
            _check_regions(person, list(atlas["region"]))
        network = load_model(Path(self.weights)) if self.weights else load_model()
        if not network.design.knows_controls:
            raise InputError(f"{self.weights} was not trained to compare with controls. Train the default preset anew.")
        self._reference = fit_reference(people, atlas, network, device=_chosen(device)).reference
        return self

    def score(
        self,
        person: Runs,
        covariates: Mapping[str, Any] | pd.DataFrame | None = None,
        *,
        tr: float | None = None,
        device: str | torch.device = "auto",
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
        device : {"auto", "cpu", "cuda"}

        Returns
        -------
        PersonScores
            The person's `z` and `p`, and tables of their `regions`, `networks` and `hyperedges`. Read its `notes`.
            A control is known by their data, and set against the others.
        """
        if isinstance(covariates, pd.DataFrame):
            if len(covariates) != 1:
                raise InputError(f"One person has one row of covariates, not {len(covariates)}.")
            covariates = covariates.astype(object).iloc[0]
        scored = _as_person(person, {} if covariates is None else covariates, tr, "The person")
        _check_regions(scored, self.reference.regions)
        return score_person(self.reference, scored, _chosen(device))

    def save(self, folder: str | Path) -> None:
        """Write `reference.json` and `reference.safetensors` into `folder`."""
        save_reference(self.reference, Path(folder))

    @classmethod
    def load(cls, folder: str | Path) -> "NormativeModel":
        """Read what `save` wrote, or a group level's `group/reference/<analysis>`."""
        model = cls()
        model._reference = load_reference(Path(folder))
        return model


def _chosen(device: str | torch.device) -> torch.device:
    return choose_device(device) if isinstance(device, str) else device


def _as_person(given: Any, covariates: Mapping[str, Any], tr: float | None, name: str) -> Person:
    several = isinstance(given, list | tuple) and all(isinstance(run, TimeSeries) or np.ndim(run) == 2 for run in given)
    runs = [as_series(run, tr) for run in (given if several else [given])]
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
