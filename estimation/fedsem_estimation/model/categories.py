"""A custodian's category has codes without an order, so with more than two it cannot have one linear slope."""

from collections.abc import Container, Iterable, Mapping, Sequence

from fedsem_base.errors import DataError
from fedsem_estimation.model.table import ParameterTable
from fedsem_estimation.options import Options
from fedsem_estimation.statistics.summary import SampleSummary


def with_slopes(tables: Iterable[ParameterTable], options: Options) -> set[str]:
    """List the columns that predict as they are. Naming one in `ordered` or `define` vouches for its codes."""
    found: set[str] = set()
    for table in tables:
        predictors = {row.rhs for row in table.rows if row.op == "~"} - table.thresholds.keys()
        found |= {column for name in predictors for column in table.products.get(name, (name,))}
    return found - {*options.define, *(() if isinstance(options.ordered, bool) else options.ordered)}


def require_two_levels(categories: Mapping[str, Sequence[str]], variables: Container[str]) -> None:
    """Refuse before any data are read. A product's moments say nothing of how many codes its factors have."""
    for name, levels in categories.items():
        if len(levels) > 2:
            raise _refusal(name, f"has {len(levels)} levels", levels[1])
        if not levels and name not in variables:
            message = (
                f"{name} is a category with no declared levels, and is only in a product, so its codes cannot be "
                f'checked. Add it as a predictor. If it has two codes, you may use define={{"{name}": "{name}"}}.'
            )
            raise DataError("category-slope", message, name)


def require_two_codes(names: Iterable[str], variables: Sequence[str], summary: SampleSummary) -> None:
    """Without declared levels the moments tell: two successive whole numbers have the variance p(1 − p).

    Each row with a third code adds at least 2/N to that.
    """
    for name in names:
        at = variables.index(name)
        for group in summary.groups:
            share = (summary.centre[at] + summary.scale[at] * group.spread.mean[at]) % 1
            excess = summary.scale[at] ** 2 * group.spread.variance[at] - share * (1 - share)
            if abs(excess) > 0.1 / group.spread.count[at]:
                raise _refusal(name, "is not coded as two successive numbers", "2")


def _refusal(name: str, why: str, level: str) -> DataError:
    level = level if level.lstrip("-").isdecimal() else repr(level)
    return DataError(
        "category-slope",
        f"{name} is a category that {why}, so it cannot have one slope. Define a dummy for each level but one, as with "
        f'define={{"dummy": "{name} == {level}"}}. If its codes are amounts, use define={{"{name}": "{name}"}}.',
        name,
    )
