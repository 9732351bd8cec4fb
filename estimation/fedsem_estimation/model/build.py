"""From statements and options to the parameter table."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Literal

from msgspec.structs import replace

from fedsem_base.errors import ModelError, UnsupportedError
from fedsem_estimation.limits import MAX_PARAMETERS, MAX_VARIABLES, require_at_most
from fedsem_estimation.model import defaults
from fedsem_estimation.model.auxiliary import saturated_correlates, with_auxiliary
from fedsem_estimation.model.composites import composed, require_composable
from fedsem_estimation.model.defaults import Roles
from fedsem_estimation.model.effect_coding import code_effects
from fedsem_estimation.model.equalities import full_name, number_parameters, partial_keys
from fedsem_estimation.model.exploratory import explore
from fedsem_estimation.model.groups import Labels, about_groups, entry_of, place_sections, require_order
from fedsem_estimation.model.table import Block, ParameterTable, Row
from fedsem_estimation.options import Options
from fedsem_estimation.ordinal.rows import count_thresholds, has_ordinal, mark_derived, with_ordinal
from fedsem_estimation.result import FitWarning
from fedsem_estimation.syntax.expressions import Expression, Position, call
from fedsem_estimation.syntax.modifiers import Entry
from fedsem_estimation.syntax.statements import ConstraintStatement, Section, Statements, Term, key_of, read_hypotheses

_NOWHERE = Position(1, 1)


def build_table(
    statements: Statements, options: Options, groups: Labels = (None,), known: Mapping[str, int] | None = None
) -> ParameterTable:
    """`known` has the number of thresholds of each ordinal variable, once the data have shown it."""
    placed = place_sections(statements, groups)
    roles = [Roles.of(section, options) for section, _, _ in placed]
    is_fixed_x = options.fixes_x(is_ordinal=has_ordinal(roles, options))
    blocks = tuple(
        with_auxiliary(its.block(group, groups[group], level, is_fixed_x), options)
        for (_, group, level), its in zip(placed, roles, strict=True)
    )
    blocks = tuple(
        defaults.without_predicted_x(block, placed[at - 1][0], blocks[at - 1]) if block.level == "between" else block
        for at, block in enumerate(blocks)
    )
    products = {name: factors for section in statements.sections for name, factors in section.products.items()}
    _check_variables(blocks, products, options)
    thresholds = count_thresholds(statements, options, blocks, known)
    meanstructure = bool(thresholds) or _has_means(statements, options)
    freed_markers = partial_keys(options) if "loadings" in options.group_equal else set()
    rows: list[Row] = []
    sums: list[tuple[list[int], Literal["==", "<", ">"], float]] = []
    for index, ((section, _, _), block) in enumerate(zip(placed, blocks, strict=True)):
        require_composable(section, block, options)
        first = len(rows)
        ones = roles[index].markers(options) - (freed_markers if block.group > 0 else set())
        ones |= {(name, "~~", name) for name in roles[index].standardized(options)}
        ones |= {(name, "~*~", name) for name in thresholds}
        for key, term in section.terms.items():
            entries = {}
            for modifier in term.modifiers:
                entries[modifier.kind] = entry = entry_of(modifier, block.group, len(groups))
                if modifier.kind in ("lower", "upper") and isinstance(entry, float):
                    sums.append(([len(rows)], ">" if modifier.kind == "lower" else "<", entry))
            rows.append(_stated(term, entries, index, key in ones))
        usual = _defaults(roles[index], blocks, index, options, meanstructure)
        for row in with_ordinal(usual, block, thresholds, options) if thresholds else usual:
            if key_of(row.lhs, row.op, row.rhs) not in section.terms:
                rows.append(row)
            require_at_most(len(rows), MAX_PARAMETERS, "parameters")
        rows[first:] = composed(rows[first:], block, meanstructure)
        _check_paths(section, block)
    of_derived = list(mark_derived(rows, thresholds, options))
    sums += [(members, "==", total) for members, total in code_effects(rows, roles, blocks, options)]
    exploration = explore(rows, roles, blocks, options)
    labels = {row.label: index for index, row in reversed(list(enumerate(rows))) if row.label}
    comparisons = list(statements.comparisons)
    for members, op, limit in sums:
        named = {full_name(rows[index], blocks[rows[index].block]): index for index in members}
        labels |= named
        total = call("+", _NOWHERE, *(Expression("name", name, _NOWHERE) for name in named))
        comparisons.append(ConstraintStatement(total, op, Expression("number", repr(limit), _NOWHERE)))
    require_order(statements, options, groups)
    table = ParameterTable(
        number_parameters(exploration.rows, blocks, options),
        blocks,
        meanstructure,
        labels,
        _ordered_definitions(statements, labels),
        tuple(comparisons),
        (
            *about_groups(statements, options, groups),
            *_zero_means(rows, blocks, thresholds),
            *of_derived,
        ),
        products,
        thresholds,
        hypotheses=read_hypotheses(options.wald or "", {*labels, *statements.definitions}),
    )
    if not exploration.rotations:
        return table
    unrotated = dataclasses.replace(table, rows=number_parameters(exploration.echelon, blocks, options))
    return dataclasses.replace(table, rotations=exploration.rotations, unrotated=unrotated)


def baseline_table(table: ParameterTable) -> ParameterTable:
    """The model in which nothing covaries but the exogenous observed variables."""
    blocks = tuple(
        Block(b.group, b.label, b.level, b.observed, (), b.covarying, b.fixed_x, auxiliary=b.auxiliary)
        for b in table.blocks
    )
    rows: list[Row] = []
    for index, block in enumerate(blocks):
        rows += [Row(name, "~~", name, index) for name in block.observed if name not in block.exogenous]
        rows += [*defaults.exogenous_covariances(block, index), *saturated_correlates(block, index)]
        if table.meanstructure:
            rows += defaults.observed_means(block, index, table.both_levels if block.level == "within" else ())
    return ParameterTable(number_parameters(rows, blocks, Options()), blocks, table.meanstructure, {}, {})


def baseline_zeros(table: ParameterTable) -> int:
    """How many covariances the baseline model fixes to 0."""
    return sum(math.comb(len(b.observed) - len(b.auxiliary), 2) - math.comb(len(b.covarying), 2) for b in table.blocks)


def _has_means(statements: Statements, options: Options) -> bool:
    if (
        options.is_fiml
        or options.preset == "growth"
        or statements.two_level
        or not {"intercepts", "means"}.isdisjoint(options.group_equal)
        or any(term.op == "~1" for section in statements.sections for term in section.terms.values())
    ):
        return True
    return bool(options.group or options.cluster) if options.meanstructure is None else options.meanstructure


def _stated(term: Term, entries: dict[str, Entry], block: int, is_marker: bool) -> Row:
    value, label, start = map(entries.get, ("value", "label", "start"))
    start = start if isinstance(start, float) else None
    if isinstance(label, float) and not math.isnan(label):  # a number among labels, as in c(a, 1)
        value = label
    if value is None and is_marker:
        value = 1.0 if start is None else start
    fixed = value if isinstance(value, float) and not math.isnan(value) else None
    name = label if isinstance(label, str) and label else None
    return Row(term.lhs, term.op, term.rhs, block, fixed, label=name, start=start, user=True)


def _defaults(roles: Roles, blocks: Sequence[Block], index: int, options: Options, means: bool) -> Iterator[Row]:
    block, equal = blocks[index], options.group_equal
    frees_variances = block.group > 0 and options.std_lv and "loadings" in equal
    for row in chain(
        defaults.default_covariances(roles, block, index, options),
        saturated_correlates(block, index),
        defaults.default_means(block, index, options, blocks[-1].observed) if means else (),
    ):
        is_freed = frees_variances and row.is_variance and row.value == 1 and row.lhs not in roles.exploratory
        yield replace(row, value=None) if is_freed or row.lhs in block.auxiliary else row


def _check_variables(blocks: Sequence[Block], products: dict[str, tuple[str, ...]], options: Options) -> None:
    observed = {name for block in blocks for name in block.observed}
    latent = {name for block in blocks for name in block.latent}
    require_at_most(len(observed | latent), MAX_VARIABLES, "variables")
    if not all(block.observed for block in blocks):
        raise ModelError("empty-model", "The model needs observed variables, in every block.")
    columns = {column for name in observed for column in products.get(name, (name,))}
    if clash := {name for name in (observed | latent) & products.keys() if latent & {name, *products[name]}}:
        raise UnsupportedError("latent-product", f"{min(clash)}: only observed variables can be multiplied.")
    if clash := observed & latent:
        raise ModelError("bad-blocks", f"{min(clash)} is latent in one block and observed in another. Rename one.")
    if clash := columns & {options.group, options.cluster}:
        raise ModelError("bad-option", f"{min(clash)} is the group or cluster column, so it cannot be in the model.")
    pairs = ((block, other) for block in blocks for other in blocks if block.level == other.level)
    if partial := {name for block, other in pairs for name in set(other.observed) - set(block.observed)}:
        raise UnsupportedError(
            "bad-blocks", f"Every group needs the same observed variables; one lacks {min(partial)}."
        )


def _check_paths(section: Section, block: Block) -> None:
    for term in section.terms.values():
        if term.op == "~" and not block.parts and term.rhs not in section.composites.get(term.lhs, [term.rhs]):
            message = f"{term.position}: With composites off, a composite ({term.lhs}) cannot be regressed."
            raise UnsupportedError("unsupported-operator", f"{message} Regress its parts on {term.rhs}.")
        if term.op == "~" and (term.rhs, "=~", term.lhs) in section.terms:
            message = f"{term.lhs} ~ {term.rhs} is the same path as {term.rhs} =~ {term.lhs}. Keep one."
            raise term.position.error("duplicate-path", message)


def _ordered_definitions(statements: Statements, labels: dict[str, int]) -> dict[str, Expression]:
    definitions = statements.definitions
    sides = (side for comparison in statements.comparisons for side in (comparison.left, comparison.right))
    for node in (node for expression in (*definitions.values(), *sides) for node in expression.walk()):
        if node.kind == "name" and node.text not in labels and node.text not in definitions:
            message = f"{node.text} is neither a label nor defined. Label a parameter as in y ~ {node.text}*x."
            raise node.position.error("unknown-label", message)
    if clash := definitions.keys() & labels.keys():
        raise definitions[min(clash)].position.error("duplicate-definition", f"{min(clash)} is already a label.")
    uses = {name: sorted(expression.names & definitions.keys()) for name, expression in definitions.items()}
    try:
        return {name: definitions[name] for name in TopologicalSorter(uses).static_order()}
    except CycleError as error:
        cycle = error.args[1]
        message = f"these definitions depend on each other: {' -> '.join(cycle)}."
        raise definitions[cycle[0]].position.error("circular-definition", message) from None


def _zero_means(rows: Sequence[Row], blocks: Sequence[Block], ordinal: Mapping[str, int]) -> Iterator[FitWarning]:
    names: dict[str, None] = {}
    for row in rows:
        if row.op == "~1" and row.value == 0 and not row.user:
            block = blocks[row.block]
            if row.lhs in block.exogenous and not block.level and row.lhs not in ordinal:
                names[row.lhs] = None
    if names:
        message = f"This preset fixes the means of {', '.join(names)} to 0."
        yield {"code": "zero-mean", "message": f"{message} Use fixed_x, or free each as in x ~ 1."}
