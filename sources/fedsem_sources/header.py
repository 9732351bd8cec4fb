"""The rows above the data: any titles, the column names, and the rows that describe the columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile, zip_longest

from fedsem_sources.codes import MISSING_WORDS
from fedsem_sources.notation import BLANKS, NO_NUMBER

SEARCHED_ROWS = 100
_MOST_DESCRIPTIONS = 3
_NUMBER = re.compile(r"[\d\s.,+−-]*([eE][+-]?\d+)?")
_DASHES = re.compile(r"[\s–—-]*")
_QUALTRICS = '{"ImportId"'

Row = Sequence[str]


@dataclass(frozen=True, repr=False)
class Heading:
    names: Row
    labels: Row
    """The first row of descriptions, such as the questions of a survey."""
    size: int
    """How many rows under the names are not data."""


def count_names(row: Row) -> int:
    """How many different cells of the row could be a column's name."""
    return sum(map(_is_word, {cell.strip() for cell in row}))


def find_header(rows: Sequence[Row]) -> int:
    """The first row with the most names. A wrong choice cannot pass unseen, as the wanted columns are then absent."""

    def score(row: Row) -> int:
        names = count_names(row)
        # R and pandas give no name to their column of row names.
        return names + (names == len(row) - 1 > 1 and not row[0].strip())

    return max(range(min(len(rows), SEARCHED_ROWS)), key=lambda index: score(rows[index]))


def heading(above: Row, names: Row, below: Sequence[Row], skip_rows: int | None) -> Heading:
    """A name that was merged over two rows is stored in the row `above`."""
    if count_names(above) > 1 and len(above) == len(names):
        names = [name if name.strip() or upper in names else upper for upper, name in zip(above, names, strict=True)]
    size = _count_descriptions(below) if skip_rows is None else skip_rows
    labels = below[0] if size and skip_rows is None else ()
    return Heading(names, ["" if _DASHES.fullmatch(label) else label for label in labels], size)


def _count_descriptions(rows: Sequence[Row]) -> int:
    """Qualtrics' questions and import codes, or a row of units: words or dashes, over columns of numbers."""
    for count, row in enumerate(rows[:2], 1):
        if any(cell.startswith(_QUALTRICS) for cell in row):
            return count
    top = list(takewhile(lambda row: not any(map(_is_number, row)), rows[: _MOST_DESCRIPTIONS + 1]))
    if not top or len(top) > _MOST_DESCRIPTIONS:
        return 0
    columns = zip_longest(*rows[len(top) :], fillvalue="")
    numeric = [any(map(_is_number, column)) and not any(map(_is_word, column)) for column in columns]

    def describes(row: Row) -> bool:
        over_numbers = [cell.strip() for cell, is_numeric in zip(row, numeric, strict=False) if is_numeric]
        words = count_names([cell for cell in over_numbers if not cell[:1].isdigit()])
        is_only_there = sum(bool(cell.strip()) for cell in row) == sum(map(bool, over_numbers)) > 1
        is_dashes = all(_DASHES.fullmatch(cell) for cell in row) and sum(map(bool, over_numbers)) > 1
        return words > 1 or (words == 1 and is_only_there) or is_dashes

    return len(list(takewhile(describes, top)))


def _is_number(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and bool(_NUMBER.fullmatch(cell))


def _is_word(cell: str) -> bool:
    cell = cell.strip()
    if cell in BLANKS or re.match(NO_NUMBER, cell) or MISSING_WORDS.fullmatch(cell):
        return False
    return cell[:1].isalpha() or not _NUMBER.fullmatch(cell)
