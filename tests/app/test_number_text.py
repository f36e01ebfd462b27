"""Numbers and tables are written as Python and pandas would write them, and come back as they were."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

from bids_brainode.errors import InputError
from bids_brainode.outputs.derivatives import read_timeseries
from bids_brainode.outputs.numbers import as_lines, from_lines
from bids_brainode.outputs.tables import (
    read_connectome,
    read_table,
    write_connectome,
    write_edges,
    write_series,
    write_table,
)

ODD = [0.0, -0.0, 1.0, -30.0, 100.0, 0.1, 0.999999996, 1e8, 123456789.0, 1e22, 1e300, 5e-324, np.inf, -np.inf, np.nan]


@pytest.fixture
def numbers():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 50)) * 10.0 ** rng.integers(-40, 20, (200, 50))
    values[0, : len(ODD)] = ODD
    values[1] = values[1].astype(np.float32)
    return values


@pytest.mark.parametrize("digits", [5, 8])
def test_each_number_is_rounded_as_python_rounds_it(numbers, digits):
    expected = [[float(f"{value:.{digits}g}") for value in row] for row in numbers]
    np.testing.assert_array_equal(from_lines(b"\n".join(as_lines(numbers, digits))), expected)


def test_without_rounding_every_bit_comes_back(numbers):
    np.testing.assert_array_equal(from_lines(b"\n".join(as_lines(numbers, None))), numbers)


def test_finite_numbers_are_read_as_numpy_reads_them(numbers):
    lines = ["\t".join(f"{value:.17g}" for value in row) for row in numbers[1:]]
    np.testing.assert_array_equal(from_lines("\r\n".join([*lines, ""]).encode()), np.loadtxt(lines))


@pytest.mark.parametrize("text", [b"0.5\tn/a\n1e-05\t2\n", b".5\tnan\n+1E-5\t2.\n\n"])
def test_each_spelling_of_a_number_is_read(text):
    np.testing.assert_array_equal(from_lines(text), [[0.5, np.nan], [1e-5, 2]])


@pytest.mark.parametrize("text", [b"0,5\t1,5\n", b"1\t2\n3\n", b"1\t\t2\n"])
def test_decimal_commas_short_rows_and_empty_cells_are_refused(text):
    with pytest.raises(ValueError):
        from_lines(text)


def test_whole_missing_and_infinite_numbers_are_spelled_as_other_programs_expect():
    (line,) = as_lines(np.array([[10.0, 0.0, np.nan, -np.inf, 0.25, 1 / 3, 100.0]]))
    assert line == b"10\t0\tn/a\t-inf\t0.25\t0.33333333\t100"


def test_a_table_of_every_kind_of_column_equals_pandas_own(tmp_path):
    table = pd.DataFrame(
        {
            "region": pd.Categorical(["a", None, 'say "b"']),
            "notes": ["é", "", None],
            "count": [1, 2, 2**60],
            "number": pd.array([1, None, 3], "Int64"),
            "flag": [True, False, True],
            "z": [1 / 3, np.nan, 2.0],
            "single": np.float32([0.1, 1, -2.5]),
            "mixed": [1.5, "text", None],
        }
    )
    for rows in (table, table[:0]):
        write_table(tmp_path / "table.tsv", rows, {})
        expected = rows.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.8g", lineterminator="\n")
        assert (tmp_path / "table.tsv").read_text(encoding="utf-8") == expected


def test_the_smallest_p_is_not_written_as_zero(tmp_path):
    write_table(tmp_path / "table.tsv", pd.DataFrame({"p": [1.23456789e-300, 1.23456789e-5]}), {})
    assert read_table(tmp_path / "table.tsv")["p"].tolist() == pytest.approx([1.2345679e-300, 1.2345679e-5], 1e-12, 0)


def test_exported_edges_have_five_digits_and_na(tmp_path):
    people = pd.DataFrame({"participant_id": ["sub-01"], "age": [np.nan]})
    write_edges(tmp_path / "edges.tsv.gz", people, ["a--b", "a--c"], np.float32([[0.123456, np.nan]]), {})
    text = gzip.decompress((tmp_path / "edges.tsv.gz").read_bytes())
    assert text == b"participant_id\tage\ta--b\ta--c\nsub-01\tNA\t0.12346\tNA\n"


def test_a_stored_series_with_one_name_twice_is_refused(tmp_path):
    write_series(tmp_path / "series.tsv", np.eye(3), ["A", "A", "C"], {"RepetitionTime": 2})
    write_table(tmp_path / "regions.tsv", pd.DataFrame({"region": ["A", "B", "C"]}), {})
    with pytest.raises(InputError, match="a name of its own"):
        read_timeseries(tmp_path / "series.tsv", tmp_path / "regions.tsv")


@pytest.fixture
def stored(tmp_path):
    connectome = np.corrcoef(np.random.default_rng(0).normal(size=(5, 20)))
    connectome[2] = connectome[:, 2] = np.nan
    write_connectome(tmp_path / "relmat.tsv", connectome, ["n/a", "1", 'a"b', "=c", "d\te"], {})
    return tmp_path / "relmat.tsv"


def test_a_connectome_is_read_as_pandas_reads_it(stored):
    np.testing.assert_allclose(read_connectome(stored), pd.read_csv(stored, sep="\t", index_col=0), rtol=1e-14)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: text + b"\n\n",
        lambda text: text.removeprefix(b"Node\t"),
    ],
    ids=["on Windows", "with blank lines", "by R"],
)
def test_a_connectome_that_was_saved_again_is_the_same(stored, save):
    expected = read_connectome(stored)
    stored.write_bytes(save(stored.read_bytes()))
    np.testing.assert_array_equal(read_connectome(stored), expected)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-3], "is truncated"),
        (lambda text: text[: text.rindex("\n", 0, -1) + 1], "has 4 rows, not 5"),
        (lambda text: text.replace("\tn/a\tn/a", "\tn/a", 1), "does not have 5 values"),
        (lambda text: text[:-2] + "one\n", "cannot be read"),
        (lambda text: "".join(np.take(text.splitlines(True), [0, 2, 1, 3, 4, 5])), "in another order"),
        (lambda text: re.sub(r"(?m)^(n/a\t1\t)[^\t]+", r"\g<1>0", text), "is not symmetric"),
        (lambda text: text[: text.index("\n") + 1], "rows, not 5"),
    ],
)
def test_a_damaged_connectome_is_refused(stored, damage, message):
    stored.write_text(damage(stored.read_text()))
    with pytest.raises(InputError, match=message):
        read_connectome(stored)
