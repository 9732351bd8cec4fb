"""What models and their options need from the data, worked out before any are read."""

import math
from collections.abc import Hashable, Sequence

from msgspec import structs

from fedsem_base.errors import ModelError
from fedsem_estimation.inference.residual_tests import tested_moments
from fedsem_estimation.limits import MAX_INPUTS, MAX_VARIABLES, require_at_most
from fedsem_estimation.model.table import ParameterTable
from fedsem_estimation.options import Options
from fedsem_estimation.statistics.columns import Column, Defined, Product
from fedsem_estimation.statistics.needs import DataNeeds, Resampling
from fedsem_estimation.statistics.preparation import Preparation


def context_key(table: ParameterTable) -> Hashable:
    """Models that agree in this have the same saturated and baseline models."""
    return (
        table.meanstructure,
        tuple(table.thresholds),
        tuple((block.observed, block.exogenous) for block in table.blocks),
    )


def needs_of_models(tables: Sequence[ParameterTable], options: Options) -> DataNeeds:
    variables = {name: table.column(name) for table in tables for name in table.variables}
    require_at_most(len(variables), MAX_VARIABLES, "variables")
    is_two_level = tables[0].two_level
    if any(table.two_level != is_two_level for table in tables):
        raise ModelError("mixed-levels", "The models of one analysis must all have one level, or all have two.")
    if len({bool(table.thresholds) for table in tables}) > 1:
        raise ModelError("bad-option", "The models of one analysis must all have ordinal variables, or none may.")
    personal = {name for table in tables for name in table.blocks[0].observed}
    cluster_level = {name for table in tables for name in table.variables if name not in table.blocks[0].observed}
    if mixed := cluster_level & personal:
        raise ModelError("mixed-levels", f"{min(mixed)} is only at level 2 in one model, but at level 1 in another.")
    fixed_x = {name for table in tables for block in table.blocks for name in block.fixed_x}
    return structs.replace(
        needs_of(tuple(variables.values()), options),
        required=tuple(name for name in variables if name in fixed_x and options.missing in ("fiml", "pairwise")),
        ordered=tuple(name for name in variables if any(name in table.thresholds for table in tables)),
        conditioning=tuple(dict.fromkeys(table.blocks[0].fixed_x for table in tables if table.thresholds)),
        two_level=is_two_level,
        cluster_level=tuple(name for name in variables if name not in personal),
        higher_moments=_higher_moments(tables, options) + bool(options.draws) * math.comb(len(variables) + 4, 4),
    )


def needs_of(columns: Sequence[Column], options: Options, other_groups: tuple[str, ...] = ()) -> DataNeeds:
    """Say what these columns need under the options, apart from any model. Raise if an expression is wrong."""
    named = {name for each in columns for name in (each.factors if isinstance(each, Product) else [each.name])}
    named |= {name for name in (options.group, options.cluster, options.sampling_weights, *other_groups) if name}
    needs = DataNeeds(
        tuple(Defined(each.name) if each.name in options.define else each for each in columns),
        "listwise" if options.missing == "listwise" else "fiml",
        group=options.group,
        groups=options.group_order or None,
        cluster=options.cluster,
        preparation=Preparation((options.where or "").strip(), options.define).only(named),
        other_groups=other_groups,
        weights=options.sampling_weights,
        bootstrap=Resampling(options.draws, options.seed) if options.draws else None,
    )
    require_at_most(len(needs.inputs), MAX_INPUTS, "columns of data")
    return needs


def _higher_moments(tables: Sequence[ParameterTable], options: Options) -> int:
    """Bound how many sums, products and traces of casewise scores one group will be asked for."""
    estimator = options.resolve_estimator(tables[0].two_level)
    if estimator.weights_by_fourth_moments:
        widths = {context_key(table): len(table.variables) for table in tables}
        return sum(_sums_and_products(width * (width + 3) // 2) for width in widths.values())
    if estimator.scaled_test is None:
        return 0
    traces = 5 if options.is_fiml else 3
    parameters = (
        max(
            len({row.free for row in table.rows if table.blocks[row.block].group == group} - {-1})
            for group in range(table.groups)
        )
        for table in tables
    )
    tested = {context_key(table): tested_moments(table) for table in tables if options.residuals}
    of_residuals = sum(map(_sums_and_products, tested.values()))
    return sum(_sums_and_products(count) + traces for count in parameters) + of_residuals


def _sums_and_products(count: int) -> int:
    return count * (count + 3) // 2
