import numpy as np
import pandas as pd
import polars as pl
import pytest

from fedsem_base.errors import DataError
from fedsem_sources import Source, read_pooled, read_table

FRAME = pl.DataFrame({"x": [1.0, -99.0, None], "y": [4, 5, 6], "g": [2, 1, 2], "note": ["a", "b", "c"]})


def column(table, name):
    return table.values[:, table.names.index(name)]


@pytest.mark.parametrize(
    ("missing", "second"), [((), -99), ([-99], np.nan), ({"x": [-99]}, np.nan), ({"y": [-99]}, -99)]
)
def test_paths_and_frames_agree(tmp_path, missing, second):
    FRAME.write_csv(tmp_path / "data.csv")
    for data in (FRAME, FRAME.to_pandas(), FRAME.to_pandas().convert_dtypes(), str(tmp_path / "data.csv")):
        table = read_table(data, ["y", "x", "g"], ["g"], missing)
        np.testing.assert_array_equal(column(table, "x"), [1, second, np.nan])
        np.testing.assert_array_equal(column(table, "y"), [4, 5, 6])
        assert (table.labels["g"].names, table.labels["g"].codes.tolist()) == (("1", "2"), [1, 0, 1])


def test_settings_go_on_a_source(tmp_path):
    (tmp_path / "data.csv").write_text("x;y\n1.234;5\n")
    assert read_table(Source(str(tmp_path / "data.csv"), decimal=","), ["x"]).values.tolist() == [[1234]]


def test_a_header_in_another_case_is_read_and_named():
    frame = pl.DataFrame({"AGE": [1.0, -9.0], "Sex": ["f", "m"], "y": [3.0, 4.0], "Y": [5.0, 6.0]})
    found = read_pooled(frame, ["age", "Y"], ["sex"], {"age": [-9]})
    np.testing.assert_array_equal([column(found.table, name) for name in ("age", "Y")], [[1, np.nan], [5, 6]])
    assert found.warnings == [("column-spelling", "Read from a column spelled otherwise: age from AGE, sex from Sex.")]


def test_spaces_in_a_header_stand_for_underscores_unless_the_name_is_there():
    frame = pl.DataFrame({"Score One": [1.0], "a b": [2.0], "a_b": [3.0]})
    table = read_table(frame, ["score_one", "a_b"])
    assert [column(table, name)[0] for name in ("score_one", "a_b")] == [1, 3]


@pytest.mark.parametrize(
    ("headers", "wanted", "codes"),
    [(["Ab", "AB"], ["ab"], ()), (["ab"], ["ab", "AB"], ()), (["Ab"], ["ab", "AB"], ()), (["AB"], ["ab"], {"AB": [9]})],
)
def test_case_is_not_guessed_where_it_may_tell_columns_apart(headers, wanted, codes):
    with pytest.raises(DataError) as caught:
        read_table(pl.DataFrame({name: [1.0, 2.0] for name in headers}), wanted, missing=codes)
    assert caught.value.code == "unknown-variable"


@pytest.mark.parametrize("slip", ["SOUTH", "south.", "\uff53outh", "sou th"])
def test_labels_that_look_alike_stay_apart_with_a_warning(slip):
    found = read_pooled(pl.DataFrame({"g": ["north", "south", slip]}), [], ["g"])
    ((code, message),) = found.warnings
    assert (code, len(found.table.labels["g"].names)) == ("similar-labels", 3)
    assert repr(slip) in message


def test_suggests_near_names():
    with pytest.raises(DataError, match=r"nte \(did you mean note\?\), xx \(did you mean x\?\), zzz\.") as caught:
        read_table(FRAME, ["y", "nte", "xx", "zzz"])
    assert (caught.value.code, caught.value.subject) == ("unknown-variable", "nte")


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (pd.DataFrame({"x": [1, np.inf]}), "infinite-value"),
        (pl.DataFrame({"x": [np.inf, -np.inf]}), "infinite-value"),
        (pd.DataFrame({"x": [1, "some"]}), "not-a-number"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "duplicate-column"),
        ({"x": [1]}, "unknown-format"),
        (FRAME.lazy(), "unknown-format"),
        ("absent.csv", "source-not-found"),
    ],
)
def test_refuses(frame, code):
    with pytest.raises(DataError) as caught:
        read_table(frame, ["x"])
    assert caught.value.code == code


def test_blank_rows_of_a_frame_are_dropped():
    frame = pd.DataFrame({"x": [1, None, None], "g": ["a", None, "b"]})
    table = read_table(frame, ["x"], ["g"])
    assert (len(table), table.labels["g"].codes.tolist()) == (2, [0, 1])


def test_labels_stay_beside_their_numbers():
    frame = pd.DataFrame({"g": [1, None, 2], "x": [1, 2, 3]}, index=[9, 3, 5])
    table = read_table(frame, ["x"], ["g"])
    assert (column(table, "x").tolist(), table.labels["g"].codes.tolist()) == ([1, 2, 3], [0, -1, 1])


@pytest.mark.parametrize("copies", [1, 10_000])
def test_short_and_long_frames_read_alike(copies):
    table = read_table(pl.concat([FRAME] * copies), ["y", "x"], missing={"x": []})
    np.testing.assert_array_equal(column(table, "x"), [1, -99, np.nan] * copies)
    np.testing.assert_array_equal(column(table, "y"), [4, 5, 6] * copies)
