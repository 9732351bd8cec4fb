"""How a source writes values as text."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

NOT_AVAILABLE = "NA"
BLANKS = ("", ".", "NaN", "nan", "NULL", "#NULL!", "\\N")
"""How SAS, Stata, SPSS, pandas and databases write an empty cell."""
NO_NUMBER = r"(?i)^(#?n/a|n\.? ?a\.?|<na>|nan|null|missing|not available)$"
"""Among numbers these can only be blanks. A dash or `none` may be a zero, and `don't know` may have a score."""
TRUTH = {"true": "TRUE", "True": "TRUE", "false": "FALSE", "False": "FALSE"}
_THOUSANDS_OR_DECIMAL = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


@dataclass(frozen=True)
class Notation:
    decimal: str | None = "."
    """None where the source gives no sign of its decimal mark."""
    declared: bool = False
    """The user named the mark, so the other one separates thousands."""
    untyped: bool = False
    """The format has no null of its own, so NA stands for one even among labels."""
    unnamed_code_page: bool = False
    """Neither the file nor the user says which letters the bytes beyond ASCII are."""

    @property
    def blanks(self) -> list[str]:
        return [*BLANKS, NOT_AVAILABLE] if self.untyped else [*BLANKS]

    @classmethod
    def given(cls, decimal: str | None, untyped: bool = False) -> "Notation":
        return cls(decimal or ".", decimal is not None, untyped)


def evident_decimal(sample: Sequence[str]) -> str | None:
    """The mark in most of the cells that can only be decimal fractions."""
    cells = pl.Series(sample, dtype=pl.String).str.strip_chars()
    telling = cells.filter(~cells.str.contains(_THOUSANDS_OR_DECIMAL))
    points, commas = (telling.str.contains(rf"^[+-]?\d*[{mark}]\d+([eE][+-]?\d+)?$").sum() for mark in ".,")
    return None if points == commas else "." if points > commas else ","


def read_plain(text: pl.Series, notation: Notation) -> pl.Series:
    """Digits with at most a sign, the decimal mark and an exponent. Null for anything else."""
    if notation.decimal == ".":
        return text.cast(pl.Float64, strict=False)
    doubtful = text.str.contains(r"\." if notation.decimal else _THOUSANDS_OR_DECIMAL)
    return text.set(doubtful, None).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)


def read_formatted(text: pl.Series, notation: Notation) -> pl.Series:
    """Truth values, full-width digits, typographic or trailing minus signs and grouped thousands, or else null."""
    text = text.str.normalize("NFKC").set(text.str.contains(r"[\p{No}]"), None)
    text = text.replace(TRUTH).replace({"TRUE": "1", "FALSE": "0"}).str.replace("−", "-", literal=True)
    # A whole number is left alone, as `65-` may be a range and `2-` a school mark.
    text = text.str.replace(r"^(\d[\d.,]*[.,]\d+)-$", "-${1}")
    parsed = read_plain(text, notation)
    for decimal, thousands in (".,", ",."):
        if notation.declared and decimal != notation.decimal:
            continue
        gap = rf"[{thousands}\s'’]"
        grouped = text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}({gap}\d{{3}})+([{decimal}]\d+)?$")
        if not notation.declared:
            grouped &= ~text.str.contains(_THOUSANDS_OR_DECIMAL)
        digits = text.set(~grouped, None).str.replace_all(gap, "")
        parsed = parsed.fill_null(read_plain(digits, Notation(decimal)))
    return parsed
