"""What a study needs from the data: the columns and rows of its widest model, and any further variables."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import structs

from fedsem_base.errors import ModelError
from fedsem_estimation.analysis import Analysis
from fedsem_estimation.limits import MAX_GROUPINGS, MAX_VARIABLES, require_at_most
from fedsem_estimation.model_needs import needs_of
from fedsem_estimation.options import Options
from fedsem_estimation.ordinal.needs import for_study
from fedsem_estimation.statistics.columns import Coded, Column, Offered, Product
from fedsem_estimation.statistics.labels import is_number, number_label
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.preparation import Preparation, is_logical, is_text
from fedsem_estimation.syntax.expressions import Dual, Expression, evaluate


def plan_study(
    model: str | Mapping[str, str] | None, variables: Sequence[str], options: Options, other_groups: Sequence[str] = ()
) -> DataNeeds:
    """`options.group` is the study's first grouping column. A definition that nothing uses becomes a variable."""
    widest = Analysis(model, options).needs if model else DataNeeds(())
    others = tuple(name for name in dict.fromkeys(other_groups) if name != options.group)
    require_at_most(len(others) + 1, MAX_GROUPINGS, "grouping columns")
    if others and (options.missing != "listwise" or options.group_order or widest.two_level or not options.group):
        message = "Several grouping columns go only with listwise deletion at one level, and without group_order."
        raise ModelError("bad-option", message)
    columns = {column.name: column for column in (*map(_column, variables), *widest.columns)}
    columns = {name: columns[name] for name in (*widest.variables, *columns)}
    used = needs_of(tuple(columns.values()), options, others).preparation.definitions
    defined = Preparation("", options.define).expressions
    columns |= {name: Offered(name) for name in options.define if name not in used and not is_text(defined[name])}
    if not columns:
        raise ModelError("bad-model", "A study needs a model, or variables.")
    require_at_most(len(columns), MAX_VARIABLES, "variables")
    estimator = options.resolve_estimator(widest.two_level)
    is_deep = widest.higher_moments or options.draws or estimator.scaled_test or estimator.weights_by_fourth_moments

    def is_named(name: str) -> bool:
        return options.ordered is True or name in (options.ordered or ())

    return structs.replace(
        needs_of(tuple(columns.values()), options, others),
        required=widest.required,
        two_level=widest.two_level,
        cluster_level=widest.cluster_level,
        ordered=tuple(
            name for name in columns if name in widest.ordered or (name not in widest.variables and is_named(name))
        ),
        conditioning=widest.conditioning,
        higher_moments=math.comb(len(columns) + 4, 4) if is_deep else 0,
    )


def with_levels(needs: DataNeeds, declared: Mapping[str, tuple[str, ...]]) -> DataNeeds:
    """Count the levels of each variable that has `declared` ones, of its recodings, and of each defined dummy."""
    levels, columns = {}, list(needs.columns)
    for place, column in enumerate(needs.columns):
        if isinstance(column, Offered) and declared.get(column.name):
            levels[column.name] = declared[column.name]
            columns[place] = column if all(map(is_number, levels[column.name])) else Coded(column.name)
        elif is_logical(needs.expressions[column.name]):
            levels[column.name] = ("0", "1")
        elif recoded := _recoded(needs.expressions[column.name], declared):
            levels[column.name] = recoded
    needs = structs.replace(needs, columns=tuple(columns), levels=levels)
    return for_study(needs, declared) if needs.ordered else needs


def _recoded(expression: Expression, declared: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    """Give the levels of a function of one numeric column, such as a reversed item, if they are whole numbers."""
    names = tuple(expression.names)
    if len(names) != 1 or any(part.kind in ("label", "text") for part in expression.walk()):
        return ()
    if not (own := declared.get(names[0])) or not all(map(is_number, own)):
        return ()
    found = np.unique(evaluate(expression, {names[0]: Dual(np.array([*map(float, own), math.nan]))}).value)
    values = found[np.isfinite(found)].tolist()
    return tuple(map(number_label, values)) if all(value.is_integer() for value in values) else ()


def _column(name: str) -> Column:
    factors = [factor.strip() for factor in name.split(":")]
    if len(factors) > 2 or not all(factors):
        raise ModelError("bad-option", f"{name!r:.80} is neither a variable nor a product of two.")
    return Product(":".join(factors), (factors[0], factors[1])) if len(factors) == 2 else Offered(factors[0])
