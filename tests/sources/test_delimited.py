"""Text files as people save them."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedsem_base.errors import DataError
from fedsem_sources import ColumnDeclaration, load, preview
from tests.sources.helpers import labels, numbers, read_labels, read_numbers, text_source

CLEAN = "id,größe,x,g\n007,1.75,1234.5,Zürich\n008,,-2,Genève\n010,1.5,3,\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
COLUMNS = [ColumnDeclaration("größe", "size"), ColumnDeclaration("x", "x"), ColumnDeclaration("g", "g", "text")]
SAVED_AS = {
    "semicolons": SEMICOLONS,
    "semicolons and points": CLEAN.replace(",", ";"),
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows line ends": SEMICOLONS.replace("\n", "\r\n"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title rows": "Survey, wave 2\nExported,2024-05-01\n\n" + CLEAN,
    "title with many commas": "a, b, c, d, e, f, g\n" + SEMICOLONS,
    "separator line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "unnamed index": ",id,größe,x,g\n0,007,1.75,1234.5,Zürich\n1,008,,-2,Genève\n2,010,1.5,3,\n",
    "R": '"id","größe","x","g"\n"1","007",1.75,1234.5,"Zürich"\n"2","008",NA,-2,"Genève"\n"3","010",1.5,3,NA\n',
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("-2", "−2"),
    "trailing minus": SEMICOLONS.replace("-2", "2,0-"),
    "dashes for units": CLEAN.replace("\n", "\n,-,-,\n", 1),
    "thousands points": SEMICOLONS.replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace("1234", "1\u00a0234"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308").replace("ö", "o\u0308"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_gives_the_clean_result(tmp_path, form):
    snapshot = load(text_source(tmp_path, SAVED_AS[form]), COLUMNS, "id")
    assert snapshot.keys.to_list() == ["7", "8", "10"]
    assert numbers(snapshot, "size") == [1.75, None, 1.5]
    assert numbers(snapshot, "x") == [1234.5, -2, 3]
    assert labels(snapshot, "g") == ["Zürich", "Genève", None]


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        ("x,y\n1,2\n\nnone,3\n", "not-a-number", "Column x: the cell in line 4"),
        ("x,y\n1,2\n(0.44),3\n", "not-a-number", "negative or uncertain"),
        ("x,y\n1,2\n65-,3\n", "not-a-number", "ends in a dash"),
        ("x,y\n-,3\n1,2\n", "not-a-number", "zero or missing"),
        ("id,x,y\nann,-,-\nbo,1,2\n", "not-a-number", "zero or missing"),
        ("x,y\n1,2\n#DIV/0!,3\n", "not-a-number", "error value"),
        ("x,y\n1,2\nabout 3,3\n", "not-a-number", "beside its number"),
        ("x;y\n1.234-;3\n", "ambiguous-number", "`decimal`"),
        ("x,y\n12kg,3\n", "not-a-number", "`missing`"),
        ("x,y\n1e999,3\n", "infinite-value", "line 2"),
        ("x;y\n1.234;3\n", "ambiguous-number", "`decimal`"),
        ("x;y\n1,234;3\n", "ambiguous-number", "`decimal`"),
        ("x;y\n1.234;3,5\n", "ambiguous-number", "`decimal`"),
        ('x,y\n"1,234",3.5\n', "ambiguous-number", "`decimal`"),
        ("x,y,x\n1,2,3\n", "duplicate-column", "2 columns"),
        ("X,X,y\n1,1,2\n", "unknown-variable", "It has X"),
        ("x,y\n1,2\n1,5,2\n3,4\n", "ragged-row", "Line 3"),
        ("x,y\n1,5,2\n2,5,3\n", "ragged-row", "Line 2"),
        ("x,y,z\n1,2,3\n1,2\n3,4,5\n", "ragged-row", "Line 3"),
        ('x,note\n1,"open\n2,b\n3,c\n', "open-quote", "line 2"),
        ("g,x\na,1\nb,2\nTotal,3\n\n", "totals-row", "Remove"),
        ("g,x\n" + "a,2\n" * 12 + ",24\n", "totals-row", "Remove"),
        pytest.param("x,y\n" + "1,2\n" * 300 + '1,"\n' + "1,2\n" * 40_000, "open-quote", "line 302", id="long"),
        ("\n\n", "empty-source", "no column names"),
    ],
)
def test_refuses_with_the_cause(tmp_path, content, code, words):
    with pytest.raises(DataError) as caught:
        read_numbers(text_source(tmp_path, content))
    assert caught.value.code == code
    assert words in caught.value.message


@pytest.mark.parametrize(
    ("content", "setting", "expected"),
    [
        ("x;y\n1.234;3\n", {"decimal": "."}, [1.234]),
        ("x;y\n1.234;3\n", {"decimal": ","}, [1234]),
        ('x,y\n"1,234",3\n', {"decimal": "."}, [1234]),
        ("x\n1,5\n2,5\n", {"separator": ";"}, [1.5, 2.5]),
        ("y  x\n1  2\n3   4\n", {"separator": " "}, [2, 4]),
        ("a,b,c\n\nx,2020,2021\n1,2,3\n", {"header_row": 3}, [1]),
        ("x,y\n1,2\n".encode("utf-8-sig"), {"encoding": "utf-8"}, [1]),
        ("x\n1\n\n2\n", {}, [1, 2]),
        ("x,y\nTRUE,1\nFalse,2\n", {}, [1, 0]),
        ('x,note\n1,5" nail\n2,"two\nlines"\n3,c\n', {}, [1, 2, 3]),
        ("g,x\nAverage,1\nHigh,2\nAverage,4\n", {}, [1, 2, 4]),
    ],
)
def test_reads(tmp_path, content, setting, expected):
    assert read_numbers(text_source(tmp_path, content, **setting)) == expected


def test_missing_codes_match_as_numbers_and_as_text(tmp_path):
    source = text_source(tmp_path, "x;g\n-99;-99\n-99,0;-99,0\nn/a;n/a\n2,5;a\n")
    assert read_numbers(source, missing=(-99, "n/a")) == [None, None, None, 2.5]
    assert read_labels(source, missing=(-99, "n/a")) == [None, None, None, "a"]


def test_labels_agree_without_merging_different_text(tmp_path):
    source = text_source(tmp_path, "g,x\n1,0\n1.0,0\n01,0\n1.1,0\n1.10,0\n")
    assert read_labels(source) == ["1", "1", "01", "1.1", "1.10"]


def test_na_among_two_letter_codes_is_ambiguous(tmp_path):
    source = text_source(tmp_path, "g,x\nEU,1\nNA,2\nAS,3\n")
    with pytest.raises(DataError, match=r"line 3.*two-letter"):
        read_labels(source)
    assert read_labels(source, missing=("NA",)) == ["EU", None, "AS"]


def test_a_windows_file_needs_no_setting_for_numbers_and_plain_labels(tmp_path):
    source = text_source(tmp_path, "größe;g;note\r\n1\u00a0234,5;a;Genève\r\n".encode("cp1252"))
    assert (read_numbers(source, "größe"), read_labels(source)) == ([1234.5], ["a"])


@pytest.mark.parametrize(("town", "encoding"), [("Genève", "cp1252"), ("Łódź", "cp1250"), ("Київ", "cp1251")])
def test_accented_labels_and_keys_need_their_code_page_named(tmp_path, town, encoding):
    content = f"id,g,x\na,a,1\n{town},{town},2\n".encode(encoding)
    problems = load(text_source(tmp_path, content), [ColumnDeclaration("g", "g", "text")], "id").problems
    assert {name: problem.code for name, problem in problems.items()} == dict.fromkeys(
        ("g", "id"), "ambiguous-encoding"
    )
    assert "line 3" in problems["g"].message
    assert read_labels(text_source(tmp_path, content, encoding=encoding)) == ["a", town]


def test_undecodable_text_spoils_only_its_column(tmp_path):
    source = text_source(tmp_path, "g,x\nZürich,1\n".encode("cp1252"), encoding="utf-8")
    assert read_numbers(source) == [1]
    with pytest.raises(DataError, match="`encoding`"):
        read_labels(source)


@pytest.mark.parametrize("word", ["n/a", "N/A", "#N/A", "n.a.", "na", "<NA>", "null", "Missing"])
def test_a_word_for_no_number_is_a_blank_among_numbers(tmp_path, word):
    source = text_source(tmp_path, f"x,y\n{word},{word}\n1,2\n{word},3\n")
    assert read_numbers(source) == [None, 1, None]
    assert preview(source)[0].type == "number"


def test_a_stray_word_does_not_make_a_column_text(tmp_path):
    source = text_source(tmp_path, "x,g\n1.5,a\nlost,b\n3,c\n")
    assert [column.type for column in preview(source)] == ["number", "text"]


WORDS = st.text("abzäéßñÅØ€ ,;\"'\n", min_size=1, max_size=8).map(lambda word: f"w{word}w")


@settings(derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
@given(
    rows=st.lists(st.tuples(st.floats(allow_nan=False, allow_infinity=False), WORDS), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    block=st.sampled_from([1, 30, 10_000]),
)
def test_reads_back_what_was_written(tmp_path, monkeypatch, rows, separator, encoding, block):
    monkeypatch.setattr("fedsem_sources.delimited.BLOCK_CHARACTERS", block)
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("x", "g", *"klmnopqr"), *((*row, *"12345678") for row in rows)])
    named = encoding if encoding == "cp1252" else None
    source = text_source(tmp_path, text.getvalue().encode(encoding), decimal=".", encoding=named)
    assert list(zip(read_numbers(source), read_labels(source), strict=True)) == rows
