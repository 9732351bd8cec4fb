"""What every kind of source provides."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import polars as pl

from fedsem_base.errors import DataError
from fedsem_estimation.arrays import Bools, Ints
from fedsem_sources.cells import CellError
from fedsem_sources.declarations import ColumnDeclaration, Source
from fedsem_sources.notation import Notation

BATCH_CELLS = 1 << 20


@dataclass(frozen=True, repr=False)
class Batch:
    columns: Sequence[pl.Series]
    places: Ints
    """Each row's line or row number, as the user's own program shows it."""

    def keep(self, rows: Bools) -> "Batch":
        return self if rows.all() else Batch([column.filter(rows) for column in self.columns], self.places[rows])


class Reader(ABC):
    """An opened source. Columns go by position, since names may be blank or repeated."""

    unit = "row"
    advice = ""
    """The settings to check when a column is not found."""
    is_edited_by_hand = False
    """So it may end in a row of totals."""
    has_heading = False
    """Whether its names are a row like any other, under which more such rows may follow."""

    def __init__(
        self, source: Source | None, names: Iterable[object], notation: Notation, labels: Sequence[str | None] = ()
    ) -> None:
        if source and (
            (source.skip_rows and not self.has_heading) or (source.footer_rows and not self.is_edited_by_hand)
        ):
            raise DataError("bad-source-setting", f"Rows of {source} cannot be skipped by their place. Use `where`.")
        self.source = source
        self.may_have_summaries = self.is_edited_by_hand and not (source and source.footer_rows == 0)
        self.clauses = source.clauses() if source else ()
        self.missing = (source.missing or ()) if source else ()
        self.names = [plain_name(str(name)) for name in names]
        self.notation = notation
        self.labels = {position: label for position, label in enumerate(labels) if label}
        self.value_labels: dict[int, dict[float, str]] = {}
        self.ordinal: dict[int, tuple[str, ...]] = {}
        """The levels of the columns that are stored with an order."""
        self.single_precision: set[int] = set()
        """The columns whose numbers were rounded when they were stored, though they are fetched as doubles."""
        self.found: dict[str, str | int] = {}
        """The settings of a `Source` that would read the same data without a guess."""

    def has(self, column: str) -> bool:
        return len(self.matches(column)) == 1

    def matches(self, column: str, exact_name: bool = False) -> list[int]:
        """The columns of this name or, if there is none, the only one that has it in another spelling."""
        if not (name := plain_name(column)):
            return []
        if name in self.names or exact_name:
            return [position for position, other in enumerate(self.names) if other == name]
        alike = [position for position, other in enumerate(self.names) if folded_name(other) == folded_name(name)]
        return alike if len(alike) == 1 else []

    def position(self, column: str, exact_name: bool = False) -> int:
        name, found = plain_name(column), self.matches(column, exact_name)
        if len(found) == 1:
            return found[0]
        if found:
            raise DataError("duplicate-column", f"{len(found)} columns are named {name}. Rename all but one.", column)
        alike = [other for other in self.names if other and folded_name(other) == folded_name(name)]
        advice = (
            f" It has {' and '.join(alike)}, spelled otherwise. If that is meant, give its exact name."
            if alike
            else self.advice
        )
        raise DataError("unknown-variable", f"The data has no column {name}.{advice}", column)

    def fault(self, column: ColumnDeclaration, error: CellError, places: Ints) -> DataError:
        message = f"Column {column.local}: the cell in {self.unit} {places[error.row]} {error.fault}"
        return DataError(error.code, message, column.name)

    @abstractmethod
    def batches(self, positions: Sequence[int], limit: int | None = None) -> Iterator[Batch]:
        """These columns, in this order. With a `limit`, about that many rows are enough."""

    def frugal_batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        """All the rows, for a source that may not fit in memory, by a slower way if that needs less of it."""
        return self.batches(positions)


def plain_name(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def folded_name(name: str) -> str:
    """What the spellings of one name have in common, such as `Score One` and `score_one`."""
    return "_".join(plain_name(name).casefold().split())


def told_apart_by_spelling(names: Iterable[str]) -> set[str]:
    """Those of the names that have another's folded name. Each must be found just as it is written."""
    folded = {name: folded_name(name) for name in names}
    spellings = Counter(map(folded_name, set(map(plain_name, folded))))
    return {name for name, fold in folded.items() if spellings[fold] > 1}


def ordinal_columns(dtypes: Iterable[object]) -> dict[int, tuple[str, ...]]:
    return {at: tuple(dtype.categories) for at, dtype in enumerate(dtypes) if isinstance(dtype, pl.Enum)}


def batch_rows(width: int) -> int:
    return max(BATCH_CELLS // max(width, 8), 1024)


def numbered(frames: Iterable[pl.DataFrame]) -> Iterator[Batch]:
    """Batches whose rows count from 1."""
    first = 1
    for frame in frames:
        yield Batch(frame.get_columns(), np.arange(first, first + frame.height))
        first += frame.height


def series_of(cells: Sequence[object], notation: Notation) -> pl.Series:
    """Python values as a column. Where their types are mixed each is written out, so that none is coerced or lost."""
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) == 1 and kinds <= {float, int, bool, str, bytes}:
        return pl.Series(cells)
    return pl.Series([None if cell is None else _write(cell, notation) for cell in cells], dtype=pl.String)


def _write(cell: object, notation: Notation) -> str:
    """A number takes the decimal mark of the text around it."""
    if not isinstance(cell, float | Decimal):
        return str(cell)
    digits = re.sub(r"(\.\d+?)0+$", r"\1", f"{cell:f}") if isinstance(cell, Decimal) else str(cell)
    return digits.replace(".", notation.decimal or ".")
