"""What a user says about their data: where it is, and what its columns are."""

import io
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Protocol, cast

from fedsem_base.errors import DataError, ModelError
from fedsem_estimation.statistics.preparation import Preparation
from fedsem_estimation.syntax.expressions import Expression

ColumnType = Literal["number", "category", "text"]
"""A number is modelled. A text is a group or cluster label. A category is a label, and a number too if it can be."""

Code = str | float


class Frame(Protocol):
    """A pandas or polars DataFrame."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, key: Any, /) -> Any: ...


@dataclass(frozen=True)
class Source:
    """A file, or a `table` of the database at `url`. A setting left out is taken from the file itself."""

    path: Path | None = None
    url: str | None = field(default=None, repr=False)
    table: str | None = None
    schema: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    """The line or row that holds the column names, counted from 1."""
    sheet: str | None = None
    skip_rows: int | None = None
    """How many rows directly under the names are not data."""
    footer_rows: int | None = None
    """How many rows at the end are not data."""
    where: str | None = None
    """The rows to keep, as a fit's filter is written but in the source's own names."""
    missing: tuple[Code, ...] | None = None
    """The codes that mean no value in any column."""
    guess_missing: bool | None = None
    """Whether an evident missing code counts without being declared. By default it does only in a pooled fit."""
    exact_keys: bool | None = None
    """Whether keys differ by their case, spaces and leading zeros."""

    def __post_init__(self) -> None:
        if self.path is not None:  # people will pass text, as they may wherever else a path is taken
            object.__setattr__(self, "path", Path(self.path).expanduser())
        if self.missing is not None:
            object.__setattr__(self, "missing", listed(self.missing))
        rules = {
            "Give either a `path` or a database `url`.": (self.path is None) != (self.url is None),
            "A database needs the name of a `table` or view.": self.url is None or bool(self.table),
            '`separator` must be one character, such as ";" or "\\t".': _is_separator(self.separator),
            '`decimal` must be "." or ",".': self.decimal in (None, ".", ","),
            '`encoding` must name a text encoding, such as "utf-8" or "cp1250".': _is_encoding(self.encoding),
            "`header_row` counts from 1.": self.header_row is None or self.header_row >= 1,
            "`skip_rows` is a number of rows, up to 100.": self.skip_rows in (None, *range(101)),
            "`footer_rows` is a number of rows, up to 100.": self.footer_rows in (None, *range(101)),
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise DataError("bad-source-setting", " ".join(broken))
        self.clauses()

    def clauses(self) -> tuple[Expression, ...]:
        """A row is kept where all of these are true."""
        try:
            return Preparation(self.where or "").clauses
        except ModelError as error:
            raise DataError("bad-source-setting", f"`where` needs correcting. {error.message}") from None

    def __str__(self) -> str:
        return str(self.path) if self.path else f"table {self.table}"


@dataclass(frozen=True)
class ColumnDeclaration:
    local: str
    """Its name in the source."""
    name: str
    """Its name in models, shared by all sites."""
    type: ColumnType = "number"
    missing: tuple[Code, ...] = ()
    recode: tuple[tuple[Code, Code], ...] = ()
    """Pairs of a value in the source and the value that it stands for."""
    levels: tuple[Code, ...] = ()
    range: tuple[float, float] | None = None
    has_all_codes: bool = False
    """Whether `missing` is known to be complete."""
    exact_name: bool = False
    """Whether a column that has its name in another spelling is known to be a different one."""

    @property
    def is_settled(self) -> bool:
        """Whether the user has said which values are real, so that none is suspected of being a missing code."""
        return bool(self.levels or self.range or self.has_all_codes)


@dataclass(frozen=True)
class ColumnPreview:
    """What the first rows of a column suggest."""

    name: str
    type: ColumnType
    """A category where they hold only whole numbers, which may as well be labels."""
    label: str = ""
    is_ordinal: bool = False
    """Whether it is stored as ordered levels, which are read as 1, 2, 3 and so on."""


def listed(codes: Any) -> tuple[Code, ...]:
    """One code, several or none."""
    return () if codes is None else (cast(Code, codes),) if isinstance(codes, str | Real) else tuple(codes)


def _is_separator(text: str | None) -> bool:
    return text is None or (len(text) == 1 and text.isascii() and text not in '"\r\n')


def _is_encoding(name: str | None) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name or "utf-8")
    except LookupError:
        return False
    return True
