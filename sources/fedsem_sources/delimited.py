"""CSV and TSV files, read in blocks of lines."""

import csv
from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import polars as pl

from fedsem_base.errors import DataError
from fedsem_sources.declarations import Source
from fedsem_sources.dialect import find_dialect, is_blank, records
from fedsem_sources.footer import LAST_ROWS, count_footer, refuse_captions
from fedsem_sources.header import SEARCHED_ROWS
from fedsem_sources.notation import Notation
from fedsem_sources.reader import Batch, Reader

BLOCK_CHARACTERS = 1 << 23
_SAMPLE_BYTES = 1 << 20
_SAMPLE_LINES = 5 * SEARCHED_ROWS
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "cp1252")


class DelimitedReader(Reader):
    unit = "line"
    advice = " Check the name, and the settings `separator`, `header_row` and `encoding`."
    is_edited_by_hand = has_heading = True

    def __init__(self, path: Path, source: Source) -> None:
        self._path = path
        self._footer_rows = source.footer_rows or 0
        self._encoding = source.encoding or _encoding_of(path)
        with self._open(max((source.header_row or 1) - 2, 0)) as file:
            above = file.readline() if (source.header_row or 1) > 1 else ""
            self._dialect = dialect = find_dialect(list(islice(file, _SAMPLE_LINES)), source, above)
        # Semicolons are the custom where 1.234 is over a thousand, so there the point cannot be assumed.
        decimal = source.decimal or dialect.decimal or (None if dialect.separator == ";" else ".")
        unnamed = not (source.encoding or self._encoding.startswith("utf"))
        notation = Notation(decimal, declared=bool(source.decimal), untyped=True, unnamed_code_page=unnamed)
        super().__init__(source, dialect.heading.names, notation, dialect.heading.labels)
        self._named_width = max(position for position, name in enumerate(self.names) if name) + 1
        self.found = {"separator": dialect.separator, "header_row": dialect.header_row}
        self.found |= {"decimal": dialect.decimal} if dialect.decimal else {}
        self.found |= {} if unnamed else {"encoding": self._encoding}

    def batches(self, positions: Sequence[int], limit: int | None = None) -> Iterator[Batch]:
        above = self._dialect.header_end
        last: list[list[str]] = []
        with self._open(above) as file:
            blocks = self._blocks(file, last, limit)
            for lines in blocks:
                regular = self._is_regular(lines)
                batch, above = (
                    self._split(lines, above, positions) if regular else self._tidy(lines, blocks, above, positions)
                )
                yield batch
                if limit:
                    return
        if self.may_have_summaries:
            refuse_captions(last)

    def _blocks(self, file: TextIO, last: list[list[str]], limit: int | None) -> Iterator[list[str]]:
        """The lines above the footer. At the end, `last` receives the last rows among them."""

        def read() -> list[str]:
            return list(islice(file, limit)) if limit else file.readlines(BLOCK_CHARACTERS)

        lines = read()
        while more := read():
            if len(lines) > LAST_ROWS:
                yield lines[:-LAST_ROWS]
            lines = lines[-LAST_ROWS:] + more
        first = max(len(lines) - LAST_ROWS, 0)
        each = {at: self._cells_of(lines[at]) for at in range(first, len(lines))}
        rows = {at: row for at, row in each.items() if not is_blank(row)}
        kept = list(rows)[: len(rows) - count_footer(list(rows.values()), self._named_width, self._footer_rows)]
        last += [rows[at] for at in kept]
        if lines := lines[: kept[-1] + 1 if kept else first]:
            yield lines

    def _cells_of(self, line: str) -> list[str]:
        """A line that is only a part of a record keeps its quotes, and so is never taken for a note."""
        separator = self._dialect.separator
        is_whole = line.count('"') % 2 == 0 and len(line) < csv.field_size_limit()
        return next(records([line], separator))[1] if is_whole else line.split(separator)

    def _open(self, skipped_lines: int) -> TextIO:
        # What cannot be decoded is marked, and refused only in a column that is used.
        file = self._path.open(encoding=self._encoding, errors="replace")
        if file.readline(1) != "\ufeff":
            file.close()
            file = self._path.open(encoding=self._encoding, errors="replace")
        for _ in islice(file, skipped_lines):
            pass
        return file

    def _is_regular(self, lines: Sequence[str]) -> bool:
        """Whether each line is one full row. polars is fast, but would pad or cut any other without a word."""
        separator = self._dialect.separator
        mark = rf"\x{ord(separator):02x}"
        cell = rf'(?:"[^"{mark}]*"|[^"{mark}]*)'
        line = pl.col("line").str
        regular = (
            (line.count_matches(separator, literal=True) == len(self.names) - 1)
            & line.contains(rf"^{cell}(?:{mark}{cell})*\n?$")
            & line.contains(rf'[^\s"{mark}]')
        )
        return bool(pl.DataFrame({"line": lines}).select(regular.all()).item())

    def _split(self, lines: Sequence[str], above: int, positions: Sequence[int]) -> tuple[Batch, int]:
        frame = pl.scan_csv(
            "".join(lines).encode(),
            has_header=False,
            separator=self._dialect.separator,
            schema={str(position): pl.String for position in range(len(self.names))},
        )
        columns = frame.select(map(str, positions)).collect().get_columns()
        return Batch(columns, above + 1 + np.arange(len(lines))), above + len(lines)

    def _tidy(
        self, lines: list[str], rest: Iterator[list[str]], above: int, positions: Sequence[int]
    ) -> tuple[Batch, int]:
        """Record by record, taking in the next block too if the last record has a line break inside quotes."""

        def growing() -> Iterator[str]:
            for at in count():
                if at == len(lines):
                    lines.extend(next(rest, ()))
                if at == len(lines):
                    return
                yield lines[at]

        rows, places, done = [], [], 0
        try:
            for end, row in records(growing(), self._dialect.separator):
                line = above + done + 1
                if end > done + 1 and self._swallows_rows(row):
                    raise self._open_quote(line)
                if not is_blank(row):
                    self._check_width(row, line)
                    rows.append(row)
                    places.append(line)
                if (done := end) >= len(lines):
                    break
        except csv.Error:
            raise self._open_quote(above + done + 1) from None
        columns = [pl.Series([row[position] or None for row in rows], dtype=pl.String) for position in positions]
        return Batch(columns, np.array(places, dtype=np.int64)), above + done

    def _swallows_rows(self, row: Sequence[str]) -> bool:
        """A quote left open takes in the rows below it, as lines of one cell."""
        inner_lines = (inner for cell in row for inner in cell.split("\n")[1:])
        return any(inner.count(self._dialect.separator) >= max(self._named_width - 1, 1) for inner in inner_lines)

    def _open_quote(self, line: int) -> DataError:
        return DataError(
            "open-quote",
            f"A cell in line {line} of {self._path} runs on into other rows, or past {csv.field_size_limit()} "
            "characters. Close its quote, or shorten it to one line.",
        )

    def _check_width(self, row: Sequence[str], line: int) -> None:
        if len(row) < self._named_width or not is_blank(row[len(self.names) :]):
            raise DataError(
                "ragged-row",
                f"Line {line} of {self._path} has {len(row)} cells, but the header has {len(self.names)}. "
                "Correct or remove the line, or set `separator`, `header_row` or `footer_rows`.",
            )


def _encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    if sample.isascii() and b"\0" not in sample:  # UTF-16 would have zeros.
        return "utf-8"
    import chardet  # It is slow to start.

    found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
    return (found["encoding"] or "ascii").lower().replace("ascii", "utf-8")
