"""pandas and polars frames in memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from estimation.arrays import Floats
from party_node.sources.cells import Notation
from party_node.sources.declarations import Frame
from party_node.sources.reader import Batch, Reader, batch_rows, numbered, series_of


class FrameReader(Reader):
    def __init__(self, frame: Frame) -> None:
        self._frame: Any = frame
        super().__init__(frame.columns, Notation())

    def batches(self, positions: Sequence[int], limit: int | None = None) -> Iterator[Batch]:
        rows = self._frame[:limit] if isinstance(self._frame, pl.DataFrame) else self._frame.iloc[:limit]
        chosen = pl.DataFrame({str(position): _column(rows, position) for position in positions})
        return numbered(chosen.iter_slices(batch_rows(len(positions))))

    def matrix(self, positions: Sequence[int]) -> Floats | None:
        """These columns if all are stored as numbers, sharing the frame's memory where its layout allows."""
        if isinstance(self._frame, pl.DataFrame):
            chosen = self._frame[:, list(positions)]
            if not all(dtype.is_numeric() for dtype in chosen.dtypes):
                return None
            return (chosen if set(chosen.dtypes) == {pl.Float64()} else chosen.cast(pl.Float64)).to_numpy()
        part = self._frame.iloc[:, list(positions)]
        return part.to_numpy(dtype=np.float64) if all(map(_is_plain_number, part.dtypes)) else None


def _column(frame: Any, position: int) -> pl.Series:
    if isinstance(frame, pl.DataFrame):
        return frame.to_series(position)
    # By way of numpy, since polars' own conversion needs pyarrow and fails on a column of mixed types.
    cells = frame.iloc[:, position]
    if _is_plain_number(cells.dtype):
        return pl.Series(cells.to_numpy())
    return series_of(cells.astype(object).where(cells.notna(), None).tolist(), Notation())


def _is_plain_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"
