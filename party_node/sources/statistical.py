"""SPSS, Stata and SAS files. The library turns each format's own missing codes into nulls."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyreadstat

from party_node.sources.cells import Notation
from party_node.sources.declarations import Source
from party_node.sources.reader import Batch, Reader, batch_rows, numbered

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
    ".dta": pyreadstat.read_dta,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
}


class StatisticalReader(Reader):
    def __init__(self, path: Path, source: Source) -> None:
        self._read = partial(_FUNCTIONS[path.suffix.lower()], path, encoding=source.encoding, output_format="polars")
        _, metadata = self._read(metadataonly=True)
        self._stored_names = metadata.column_names
        super().__init__(metadata.column_names, Notation.given(source.decimal), metadata.column_labels)

    def batches(self, positions: Sequence[int], limit: int | None = None) -> Iterator[Batch]:
        names = [self._stored_names[position] for position in positions]
        frame, _ = self._read(usecols=names, row_limit=limit or 0)
        return numbered(frame[names].iter_slices(batch_rows(len(names))))
