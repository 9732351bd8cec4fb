"""What a cell means: a number, a label, or nothing. The same rules hold for every kind of source."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from fedsem_estimation.arrays import Bools, Floats
from fedsem_sources.declarations import Code
from fedsem_sources.notation import BLANKS, NO_NUMBER, NOT_AVAILABLE, TRUTH, Notation, read_formatted, read_plain

UNCALCULATED = "#UNCALCULATED!"
NO_ORDER = (
    "is not a number but one of several unordered levels, so the column cannot have one slope. Use it as a group, or "
    """define dummies, as with define={"north": "region == 'north'"}. If its levels have an order, number them."""
)
_LAST_DAY = 3_000_000
_UNDECODED = "\ufffd"
_SPREADSHEET_ERROR = r"^#(N/A|NAME\?|[A-Z/0]+!)$"
_TWO_LETTER_CODE = r"^[A-Z]{2}$"
_REMEDY = "Correct it, or declare it as a `missing` code."
_SIGN_FIRST = "Write a plain number, with any minus before it."
_ERROR_VALUE = f"is a spreadsheet's error value. {_REMEDY}"
_LIKE_NUMBERS = {
    _SPREADSHEET_ERROR: _ERROR_VALUE,
    r"^\(.*\d.*\)$": f"is in brackets, which may mean negative or uncertain. {_SIGN_FIRST}",
    r"^\d+[-−]$": f"ends in a dash, which may mean negative, a range or a mark. {_SIGN_FIRST}",
    r"^[-–—]+$": "is a dash, which may mean zero or missing. Write 0, or declare it as a `missing` code.",
    r"^\D+\d[\d.,]*$|^[+-]?\d[\d.,]*[^\d.,]+$": f"has words or signs beside its number. {_REMEDY}",
}
"""Why a cell of each form is not read as a number."""


class CellError(Exception):
    """The first cell of a batch that cannot be used. `fault` completes "The cell ..." without quoting it."""

    def __init__(self, code: str, row: int, fault: str) -> None:
        super().__init__(code, row, fault)
        self.code = code
        self.row = row
        self.fault = fault


def numbers(cells: pl.Series, missing: Sequence[Code], notation: Notation, is_strict: bool = True) -> Floats:
    """Finite numbers, with NaN where a cell is missing. Unless it `is_strict`, so is a cell that is no number."""
    if isinstance(cells.dtype, pl.Enum):
        return _ranks(cells, cells.dtype.categories, missing)
    if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        cells = _parse(_as_text(cells), missing, notation, is_strict)
    values = cells.cast(pl.Float64).to_numpy()
    if missing:
        # A code such as -99.9 was rounded when a single-precision column stored it.
        codes = numeric_codes(missing).cast(pl.Float32 if cells.dtype == pl.Float32 else pl.Float64)
        values = np.where(np.isin(values, codes.to_numpy()), np.nan, values)
    if (infinite := np.isinf(values)).any():
        if not is_strict:
            return np.where(infinite, np.nan, values)
        raise CellError("infinite-value", int(infinite.argmax()), "is infinite. Correct it or leave it empty.")
    return values


def labels(cells: pl.Series, missing: Sequence[Code], notation: Notation) -> pl.Series:
    """Text that is the same whichever format stored the value, with null where a cell is missing."""
    text = _spell(cells, notation)
    if missing:
        coded = text.cast(pl.Float64, strict=False).is_in(numeric_codes(missing).implode())
        text = text.set(coded | text.is_in(_text_codes(missing)), None)
    if notation.untyped and cells.dtype == pl.String:
        _refuse_uncalculated(text)
        refuse(text.str.contains(_SPREADSHEET_ERROR), "error-value", _ERROR_VALUE)
        if NOT_AVAILABLE not in missing and text.str.contains(_TWO_LETTER_CODE).mean() == 1:
            fault = "may be missing, or a two-letter code like the others. Declare it as a `missing` code or rename it."
            refuse(cells.str.strip_chars() == NOT_AVAILABLE, "ambiguous-label", fault)
    return text


def blank(cells: pl.Series, notation: Notation) -> Bools:
    if cells.dtype == pl.String:
        return cells.str.strip_chars().is_in(notation.blanks).fill_null(True).to_numpy()
    return (cells.fill_nan(None) if cells.dtype.is_float() else cells).is_null().to_numpy()


def plain(cells: pl.Series) -> pl.Series:
    """The column as numbers or as text, whatever type stored it."""
    return cells if cells.dtype.is_numeric() else _as_text(cells)


def _as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Duration):
        refuse(cells.is_not_null(), "unusable-type", "is neither a number nor text. Convert the column.")
        return pl.Series(dtype=pl.String).extend_constant(None, len(cells))
    if cells.dtype in (pl.Date, pl.Datetime):
        days = cells.cast(pl.Date).to_physical()
        refuse(~days.is_between(-_LAST_DAY, _LAST_DAY), "unusable-type", "is a date beyond the calendar. Correct it.")
    return cells.cast(pl.String)


def _ranks(cells: pl.Series, levels: pl.Series, missing: Sequence[Code]) -> Floats:
    """Each cell's place among the ordered levels that are not missing codes, from 1."""
    is_level = labels(levels, missing, Notation()).is_not_null().to_numpy()
    ranks = np.append(np.where(is_level, is_level.cumsum(), np.nan), np.nan)
    return ranks[cells.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()]


def _refuse_uncalculated(text: pl.Series) -> None:
    fault = "is a formula that was never calculated. Open the workbook in a spreadsheet program, and save it."
    refuse(text == UNCALCULATED, "uncalculated-formula", fault)


def _parse(text: pl.Series, missing: Sequence[Code], notation: Notation, is_strict: bool) -> pl.Series:
    if notation.decimal == ".":
        parsed = text.cast(pl.Float64, strict=False)
        if parsed.null_count() == text.null_count():
            return parsed
    text = text.str.strip_chars()
    text = text.set(text.is_in([*BLANKS, *_text_codes(missing)]), None)
    parsed = read_plain(text, notation)
    if len(rest := (parsed.is_null() & text.is_not_null()).arg_true()):
        odd = text.gather(rest)
        parsed = parsed.scatter(rest, read_formatted(odd, notation))
        text = text.scatter(rest, odd.set(odd.str.contains(NO_NUMBER), None))
    unread = parsed.is_null() & text.is_not_null()
    if not (is_strict and unread.any()):
        return parsed
    _refuse_uncalculated(text)
    first = text.filter(unread).head(1)
    if first.str.contains(r"^[+-]?[\d.,]*\d[.,]\d+-?$")[0]:
        fault = 'has a point or comma that may mark decimals or thousands. Set `decimal` to "." or ",", or correct it.'
        refuse(unread, "ambiguous-number", fault)
    is_words = not text.str.contains(r"^\W*\d|\d[.,]\d").any() and text.drop_nulls().n_unique() > 1
    reasons = (reason for form, reason in _LIKE_NUMBERS.items() if first.str.contains(form)[0])
    fault = NO_ORDER if is_words else next(reasons, f"is not a number. {_REMEDY}")
    raise CellError("not-a-number", unread.arg_true()[0], fault)


def _spell(cells: pl.Series, notation: Notation) -> pl.Series:
    if cells.dtype.is_integer():
        return cells.cast(pl.String)
    if cells.dtype.is_float():
        return _spell_floats(cells.fill_nan(None))
    text = _as_text(cells).str.strip_chars().str.normalize("NFC")
    fault = "has characters that could not be decoded. Set `encoding`."
    refuse(text.str.contains(_UNDECODED, literal=True), "wrong-encoding", fault)
    if notation.unnamed_code_page:
        fault = (
            "has letters that differ from one Windows code page to another. Set `encoding`, "
            'such as "cp1252" (Western) or "cp1250" (Central European), or save the file as UTF-8.'
        )
        refuse(text.str.contains(r"[^[:ascii:]]"), "ambiguous-encoding", fault)
    text = text.set(text.is_in(notation.blanks), None).replace(TRUTH)
    if cells.dtype.is_decimal():
        text = text.str.replace(r"(\.\d+?)0+$", "${1}")
    if notation.decimal != ".":
        text = text.str.replace(r"^(-?\d+),(\d+)$", "${1}.${2}")
    # Other trailing zeros stay: class 1.10 is not class 1.1.
    return text.str.replace(r"^(-?(?:0|[1-9]\d*))\.0+$", "${1}")


def _spell_floats(cells: pl.Series) -> pl.Series:
    exact_below = 2.0**24 if cells.dtype == pl.Float32 else 2.0**53
    fault = "is a number too long to be stored exactly. Store the column as text."
    refuse(cells.abs() >= exact_below, "inexact-label", fault)
    return cells.cast(pl.Int64).cast(pl.String).zip_with(cells == cells.floor(), cells.cast(pl.String))


def _text_codes(missing: Sequence[Code]) -> list[str]:
    return [str(code).strip() for code in missing]


def numeric_codes(missing: Sequence[Code]) -> pl.Series:
    return pl.Series(_text_codes(missing), dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()


def refuse(bad: pl.Series, code: str, fault: str) -> None:
    if bad.any():
        raise CellError(code, bad.arg_true()[0], fault)
