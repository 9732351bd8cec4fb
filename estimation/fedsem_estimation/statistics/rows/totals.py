"""The power sums and level counts of a holder's columns."""

import math
import secrets
from collections.abc import Iterable, Sequence

import numpy as np

from fedsem_base.errors import DataError
from fedsem_estimation.arrays import Floats, Ints
from fedsem_estimation.statistics.columns import Coded
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.power_sums import FRACTION_BITS, PowerSums, to_fixed
from fedsem_estimation.statistics.rows.products import CentredProducts

LARGEST, SMALLEST = 1e60, 1e-40
"""The range for a variable's root mean square."""

_DITHER_BITS = 46


def power_sums(variables: Sequence[str], products: CentredProducts, dither: bool) -> list[PowerSums]:
    """`dither` is for totals that will be added to other holders'."""
    columns = np.array([products.count, products.centre, products.total[0, 1:], products.total.diagonal()[1:]])
    return [
        _as_integers(name, *column, dither=dither) for name, column in zip(variables, columns.T.tolist(), strict=True)
    ]


def level_counts(needs: DataNeeds, variables: Sequence[str], chunks: Iterable[Floats]) -> Ints:
    """Count each declared level of each variable. The chunks have these `variables`, and are read only if need be."""
    coded = {column.name for column in needs.columns if isinstance(column, Coded)}
    levels = [
        (name, place if name in coded else float(level))
        for name, declared in needs.levels.items()
        for place, level in enumerate(declared, 1)
    ]
    counts, held = np.zeros(len(levels), np.int64), [at for at, (name, _) in enumerate(levels) if name in variables]
    columns, codes = [variables.index(levels[at][0]) for at in held], np.array([levels[at][1] for at in held])
    for values in chunks if held else ():
        counts[held] += np.count_nonzero(values.T[columns] == codes[:, None], axis=1)
    return counts


def _as_integers(name: str, *totals: float, dither: bool) -> PowerSums:
    count, centre, first, second = totals
    size = math.hypot(centre, math.sqrt(abs(second) / max(count, 1)))
    if not (size == 0 or SMALLEST < size < LARGEST):
        raise DataError("out-of-range", f"The values of {name} are beyond {SMALLEST} to {LARGEST}. Rescale it.", name)
    n, middle, offset = int(count), to_fixed(centre), to_fixed(first)
    spread = round(math.ldexp(second, 2 * FRACTION_BITS))
    if dither and not (all(total.is_integer() for total in totals) and second < 2**53):
        # Rounding errors depend on a holder's own values, and would show in the low bits of the pooled sums.
        offset += _noise(math.isqrt(n * spread))
        spread += _noise(spread)
    return PowerSums(n, n * middle + offset, n * middle**2 + 2 * middle * offset + spread)


def _noise(size: int) -> int:
    most = 1 << max(size.bit_length() - _DITHER_BITS, 0) if size else 0
    return secrets.randbelow(2 * most + 1) - most
