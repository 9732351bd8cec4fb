"""A custodian's category has codes without an order, so with more than two it cannot have one linear slope."""

from collections.abc import Iterable, Mapping, Sequence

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


def require_two_levels(categories: Mapping[str, Sequence[str]]) -> None:
    for name, levels in categories.items():
        if len(levels) > 2:
            raise _refusal(name, f"has {len(levels)} levels", levels[1])


def require_two_codes(names: Iterable[str], variables: Sequence[str], summary: SampleSummary) -> None:
    """Without declared levels the moments tell: two successive whole numbers have the variance p(1 − p)."""
    for name in (name for name in names if name in variables):
        at = variables.index(name)
        for group in summary.groups:
            share = (summary.centre[at] + summary.scale[at] * group.spread.mean[at]) % 1
            if abs(summary.scale[at] ** 2 * group.spread.variance[at] - share * (1 - share)) > 1e-7:
                raise _refusal(name, "is not coded as two successive numbers", "2")


def _refusal(name: str, why: str, level: str) -> DataError:
    return DataError(
        "category-slope",
        f"{name} is a category that {why}, so it cannot have one slope. Define a dummy for each level but one, as with "
        f'define={{"dummy": "{name} == {level}"}}. If its codes are amounts, use define={{"{name}": "{name}"}}.',
        name,
    )
