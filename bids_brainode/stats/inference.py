"""`group_test`: a question about people, answered at each level with corrected p-values."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from bids_brainode.errors import InputError
from bids_brainode.learning.devices import choose_device, with_cpu_fallback
from bids_brainode.stats.design import BLOCKS, Design, UnanswerableError, contrasts_of, make_design, tidy
from bids_brainode.stats.edges import Features, as_numbers
from bids_brainode.stats.glm import Model
from bids_brainode.stats.levels import LEVELS, Atlas, of_connectomes, scan
from bids_brainode.stats.permutation import shuffled

PERMUTATIONS = 5_000
FORMING_P = 0.001


@dataclass(frozen=True)
class GroupTest:
    """The tables of `group_test`, each with a `term` column. A level that was not tested has an empty one.

    `schemes` says how each term was shuffled: by `permutations`, by `sign flips`, or by both.
    """

    features: pd.DataFrame = field(default_factory=pd.DataFrame)
    edges: pd.DataFrame = field(default_factory=pd.DataFrame)
    regions: pd.DataFrame = field(default_factory=pd.DataFrame)
    networks: pd.DataFrame = field(default_factory=pd.DataFrame)
    components: pd.DataFrame = field(default_factory=pd.DataFrame)
    omnibus: pd.DataFrame = field(default_factory=pd.DataFrame)
    schemes: dict[str, tuple[str, ...]] = field(default_factory=dict)


def group_test(
    data: ArrayLike,
    people: pd.DataFrame,
    term: str = "group",
    covariates: Sequence[str] = (),
    *,
    reference: Mapping[str, str] | None = None,
    blocks: Sequence[str] | None = None,
    regions: pd.DataFrame | None = None,
    levels: Collection[str] = LEVELS,
    fisher_z: bool = True,
    forming_p: float = FORMING_P,
    permutations: int = PERMUTATIONS,
    seed: int = 0,
    nprocs: int = 1,
    device: str = "auto",
) -> GroupTest:
    """Test a term on connectomes, or on any features, with covariates and correction for multiple tests.

    Parameters
    ----------
    data : array of shape (rows, regions, regions) or (rows, features)
        Connectomes, or features, which a data frame names. A feature is tested on those for whom it is not NaN.
    people : pandas.DataFrame
        A row for each row of `data`, in the same order. Rows with the same `participant_id` are one person's.
        Those who lack a value that the test needs are left out.
    term : str
        A column, or an interaction such as ``"group:age"``. A number gets a slope, and each level of a category is
        tested against its reference. A category that changes within people, such as `session`, is tested in pairs.
    covariates : sequence of str
        Columns to adjust for.
    reference : mapping, optional
        The reference level of a column, as in ``{"group": "HC"}``. By default `control`, or else the first by name,
        except that `pre` and `before` precede `post` and `after`.
    blocks : sequence of str, optional
        Columns to adjust for and to permute within. By default `site` and `acquisition`, if `people` has them.
    regions : pandas.DataFrame, optional
        A row for each region, with its name in `region` or `name`, and its `network` if those are to be tested.
    levels : collection of str
        Which of `regions`, `networks`, `components` and `omnibus` to test on connectomes, beside the `edges`.
    fisher_z : bool
        Whether connectomes hold correlations, which are tested as Fisher's z. Features are never transformed.
    forming_p : float
        The two-sided p under which an edge joins a component.
    permutations, seed : int
        The number of shuffles, and their seed.
    nprocs : int
        The number of threads. It does not change the result.
    device : {"auto", "cpu", "cuda"}
        Where to shuffle.

    Returns
    -------
    GroupTest
        Data frames: `features`, or for connectomes `edges`, `regions`, `networks`, `components` and `omnibus`.

    Raises
    ------
    ValueError
        If the input is malformed, or if these people cannot answer the question. The message gives the reason.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from bids_brainode import group_test
    >>> rng = np.random.default_rng(0)
    >>> people = pd.DataFrame({"group": ["control", "patient"] * 20, "age": rng.uniform(20, 60, 40)})
    >>> thickness = pd.DataFrame(rng.normal(2.5, 0.1, (40, 3)), columns=["insula", "cuneus", "precuneus"])
    >>> thickness.loc[people.group == "patient", "insula"] -= 0.2
    >>> found = group_test(thickness, people, "group", ["age"]).features.query("p_fwe < 0.05")
    >>> found[["term", "feature", "effect"]].round(1)
                 term feature  effect
    0  group[patient]  insula    -0.2
    """
    values = as_numbers(data)
    if unknown := set(as_names(levels)) - set(LEVELS):
        raise InputError(f"There is no level {min(unknown)!r}. The levels are {', '.join(LEVELS)}.")
    if min(permutations, nprocs) < 1 or not 0 < forming_p < 1:
        raise InputError("permutations and nprocs must be at least 1, and forming_p between 0 and 1.")
    check_aligned(data, people)
    covariates = as_names(covariates)
    if blocks is None:
        blocks = [name for name in BLOCKS if name in getattr(people, "columns", ()) and people[name].notna().any()]
    blocks = as_names(blocks)
    table = tidy(people, [*term.split(":"), *covariates, *blocks, *(reference or {})], len(values))
    designs, refusals = plan(table, term, covariates, blocks, reference or {})
    if refusals:
        raise UnanswerableError(refusals[0])
    names = pd.Series(data.columns) if isinstance(data, pd.DataFrame) else None
    return run_designs(
        Features(values, fisher_z and values.ndim == 3),
        designs,
        as_atlas(regions, values.shape[1]) if names is None else Atlas(names, names),
        levels=as_names(levels),
        forming_p=forming_p,
        permutations=permutations,
        seed=seed,
        nprocs=nprocs,
        device=choose_device(device),
    )


def plan(
    table: pd.DataFrame, term: str, covariates: Sequence[str], blocks: Sequence[str], references: Mapping[str, str]
) -> tuple[list[Design], list[str]]:
    """The designs for a term's contrasts, and a sentence for each that the tidy `table` cannot answer."""
    if len(set(columns := term.split(":"))) < len(columns):
        raise InputError(f"The term {term} names a column twice.")
    designs, refusals = [], []
    try:
        contrasts = contrasts_of(table, term, references)
    except UnanswerableError as error:
        return [], [f"{term} cannot be tested: {error}."]
    for factors in contrasts:
        try:
            designs.append(make_design(table, factors, covariates, blocks))
        except UnanswerableError as error:
            refusals.append(f"{':'.join(map(str, factors))} cannot be tested: {error}.")
    return designs, refusals


def run_designs(
    features: Features,
    designs: Sequence[Design],
    atlas: Atlas,
    *,
    levels: Collection[str] = LEVELS,
    forming_p: float = FORMING_P,
    permutations: int = PERMUTATIONS,
    seed: int,
    nprocs: int,
    device: torch.device,
) -> GroupTest:
    """Test each design, and stack their tables."""

    def work(device: torch.device) -> GroupTest:
        tables: dict[str, list[pd.DataFrame]] = {}
        schemes = {}
        for design in designs:
            model = Model.of(design, design.response(features.sample()))
            with shuffled(model, permutations, seed, nprocs, device) as shuffles:
                if features.data.ndim == 3:
                    own = of_connectomes(model, shuffles, features, atlas, levels, forming_p)
                else:
                    own = {"features": atlas.names.to_frame("feature").join(scan(model, shuffles, features)[0])}
            schemes[design.term] = shuffles.schemes
            for level, table in own.items():
                table.insert(0, "term", design.term)
                tables.setdefault(level, []).append(table)
        return GroupTest(**{level: pd.concat(own, ignore_index=True) for level, own in tables.items()}, schemes=schemes)

    return with_cpu_fallback(work, device)[0]


def as_atlas(regions: pd.DataFrame | None, count: int) -> Atlas:
    """Regions without names are numbered from 0."""
    regions = pd.DataFrame(index=range(count)) if regions is None else regions
    if not isinstance(regions, pd.DataFrame) or len(regions) != count:
        raise InputError(f"regions must be a data frame with a row for each of the data's {count} regions.")
    names = pd.Series(np.asarray(regions.get("region", regions.get("name", regions.index))))
    if names.duplicated().any() or names.isna().any():
        raise InputError("Each region needs a name of its own.")
    return Atlas(names, pd.Series(np.asarray(regions.get("network", [None] * count)), dtype=object))


def as_names(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def check_aligned(data: object, people: object) -> None:
    """Rows are matched by position, so two data frames with the same labels in another order are a slip."""
    if isinstance(data, pd.DataFrame) and isinstance(people, pd.DataFrame):
        for labels in (people.index, people.get("participant_id", people.index)):
            if set(labels) == set(data.index) and list(labels) != list(data.index):
                raise InputError("The data and people list the same rows in different orders. Sort them alike.")
