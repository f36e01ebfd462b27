"""What the cells of a participants table mean: numbers, ages and categories."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from bids_brainode.errors import InputError
from bids_brainode.normative.people import level_key

CATEGORIES, NUMBERS = ("site", "sex"), ("age", "mean_fd")
# The first are never data. The second are taken for codes only far from a column's other values.
MISSING_CODES, LIKELY_MISSING_CODES = (-999, -9999), (-9, -99, 999, 9999, 99999)
AGE_CODES = (555, 666, 777, 888, 996, 997, 998, 999, 7777, 8888, 9998, 9999, 99999)
OLDEST, FAR = 122, 1.5
_AGE = re.compile(
    r"(?P<bound>[<>]=?|[≤≥]|over|under)? ?(?P<low>\d+(\.\d+)?)( ?([-\u2010-\u2014]|to) ?(?P<high>\d+(\.\d+)?))?"
    r" ?(y|yo|yrs?|years?)? ?(?P<cap>\+|(or|and) (older|over|above))?"
)

Key = TypeVar("Key")


@dataclass(frozen=True, slots=True)
class Cell:
    """A value as typed, and where it stands. `per_year` is 12 for an age in a column that is named for months."""

    text: str
    place: str
    decimal_comma: bool = False
    per_year: float = 1

    @property
    def pointed(self) -> str:
        return self.text.replace(",", ".") if self.decimal_comma else self.text

    @property
    def number(self) -> float | None:
        try:
            number = float(self.pointed)
        except ValueError:
            return None
        return number if math.isfinite(number) and "_" not in self.text else None

    @property
    def age(self) -> float | None:
        """`89+` is 89, and `20-25` is 22.5."""
        if (number := self.number) is not None:
            return number
        if not (found := _AGE.fullmatch(self.pointed.casefold())):
            return None
        low, high = float(found["low"]), float(found["high"] or found["low"])
        return (low + high) / 2 if low <= high else None

    @property
    def is_rough_age(self) -> bool:
        found = _AGE.fullmatch(self.pointed.casefold())
        return bool(found and (found["bound"] or found["high"] or found["cap"]))

    @property
    def category(self) -> str:
        return level_key(self.text if self.number is None else self.pointed)


Row = dict[str, Cell]


def cells_of(rows: Mapping[Key, Row], column: str) -> dict[Key, Cell]:
    return {key: row[column] for key, row in rows.items() if column in row}


def covariate_values(
    cells: Mapping[Key, Cell], column: str, whole: Sequence[Cell], *, years: bool = True
) -> Mapping[Key, float | str]:
    """Numbers if the cells are mostly numbers, else categories.

    `whole` is the table's column, which settles spellings and tells an odd age from one in months. `years` is False
    where ages are known to be in another unit.
    """
    numbers = {key: cell.age if column == "age" else cell.number for key, cell in cells.items()}
    known = {key: number for key, number in numbers.items() if number is not None}
    # "1,5" and "89+" count as numbers here, so that they are refused and never become categories.
    numeric = sum(bool(re.fullmatch(r"[-+<>]?[\d.,]+[+%]?", cell.text)) for cell in cells.values())
    if column in CATEGORIES or (column not in NUMBERS and max(numeric, len(known)) <= len(cells) / 2):
        return categories(cells, column, whole)
    for key, cell in cells.items():
        if key not in known:
            raise InputError(
                f"{cell.place}: {column} is {cell.text!r}. Write a plain number with a decimal point, or n/a."
            )
    if column == "age":
        _check_ages(cells.values(), whole, years=years)
    else:
        _refuse_codes(column, cells.values(), _codes_among(column, set(known.values())))
    return {key: number / cells[key].per_year for key, number in known.items()}


def categories(cells: Mapping[Key, Cell], column: str, whole: Sequence[Cell]) -> dict[Key, str]:
    """Each cell's label, in the spelling that the table uses most for it."""
    _refuse_codes(column, cells.values(), {*MISSING_CODES, -99, *(LIKELY_MISSING_CODES if column == "sex" else ())})
    spellings = usual_spellings(cells.values(), column) | usual_spellings(whole, column)
    return {key: spellings[level_key(cell.category, column)] for key, cell in cells.items()}


def usual_spellings(cells: Iterable[Cell], column: str = "") -> dict[str, str]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for cell in cells:
        text = cell.text if cell.number is None else cell.pointed
        counts[level_key(cell.category, column)][" ".join(unicodedata.normalize("NFC", text).split())] += 1
    usual = {key: min(own, key=lambda text: (-own[text], text)) for key, own in counts.items()}
    # pandas and spreadsheets turn a column of whole codes into 1.0, 2.0 when it has a blank.
    whole_codes = all(re.fullmatch(r"-?\d+", key) for key in usual)
    return {key: text.partition(".")[0] for key, text in usual.items()} if whole_codes else usual


def _check_ages(cells: Collection[Cell], whole: Sequence[Cell], *, years: bool) -> None:
    """Ages in months or days pass 122 too, so an age is refused only if it also stands apart from the rest."""
    plain = [age / cell.per_year for cell in {*cells, *whole} if (age := cell.age) is not None and age not in AGE_CODES]
    human = [age for age in plain if age <= OLDEST]
    oldest, beyond = max(plain, default=0), min((age for age in plain if age > OLDEST), default=0)
    stray = len(plain) - len(human) <= max(1, len(plain) / 4) and beyond > FAR * max(human, default=math.inf)
    for cell in cells:
        age = (cell.age or 0) / cell.per_year
        if age < 0 or (cell.age in AGE_CODES and age > FAR * oldest):
            raise _missing_code("age", cell)
        if age > OLDEST and (cell.per_year > 1 or (years and stray)):
            raise InputError(
                f"{cell.place}: age is {cell.text}, which is no age in years. Correct it or write n/a. "
                "If the ages are in months or days, name the column age_months or age_days."
            )


def _codes_among(column: str, values: set[float]) -> set[float]:
    if column in NUMBERS:
        return {value for value in values if value < 0 or value in LIKELY_MISSING_CODES}
    plain = values - {*MISSING_CODES, *LIKELY_MISSING_CODES}
    low, high = min(plain, default=-math.inf), max(plain, default=math.inf)
    reach = 2 * (high - low)
    return {*MISSING_CODES, *(code for code in LIKELY_MISSING_CODES if not low - reach <= code <= high + reach)}


def _refuse_codes(column: str, cells: Iterable[Cell], codes: Collection[float]) -> None:
    for cell in cells:
        if cell.number in codes:
            raise _missing_code(column, cell)


def _missing_code(column: str, cell: Cell) -> InputError:
    return InputError(f"{cell.place}: {column} is {cell.text}, which looks like a code for a missing value. Write n/a.")
