"""Parquet files, on the polars streaming engine."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from party_node.sources.cells import Notation
from party_node.sources.declarations import Source
from party_node.sources.reader import Batch, Reader, batch_rows, numbered


class ParquetReader(Reader):
    def __init__(self, path: Path, source: Source) -> None:
        self._scan = pl.scan_parquet(path.absolute(), glob=False)
        super().__init__(self._scan.collect_schema().names(), Notation.given(source.decimal))

    def batches(self, positions: Sequence[int], limit: int | None = None) -> Iterator[Batch]:
        chosen = self._scan.select(pl.nth(positions)).slice(0, limit)
        return numbered(chosen.collect_batches(chunk_size=batch_rows(len(positions)), engine="streaming"))
