"""Which rows are one parameter: those with one label, and those that `group_equal` ties."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from fedsem_base.errors import FedsemError, ModelError
from fedsem_estimation.model.table import Block, Row
from fedsem_estimation.options import Options
from fedsem_estimation.syntax.statements import Key, key_of, parse


def full_name(row: Row, block: Block) -> str:
    """How `equal("f=~x2")` refers to a row."""
    suffix = f".g{block.group + 1}" * bool(block.group) + ".l2" * (block.level == "between")
    return f"{row.lhs}{row.op}{row.rhs}{suffix}"


def number_parameters(rows: Sequence[Row], blocks: Sequence[Block], options: Options) -> tuple[Row, ...]:
    """Give each set of equal rows one free parameter, or one fixed value if any of them is fixed.

    Free rows that only `group_equal` ties get a label such as .p2., which shows the tie wherever they are listed.
    """
    tied, exempt = options.group_equal, partial_keys(options)
    _require_present(exempt, rows)
    referred = _referred_to(rows, blocks)
    sets: dict[Hashable, list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        if row.derived:
            continue
        if row.label:
            sets[referred.get(row.label, row.label)].append(index)
        elif tied and _kind(row, blocks[row.block]) in tied:
            key = key_of(row.lhs, row.op, row.rhs)
            sets[index if key in exempt else (key, blocks[row.block].level)].append(index)
        else:
            sets[index].append(index)
    _merge_references(sets, set(referred.values()))
    numbered, count = list(rows), 0
    for members in sets.values():
        first = rows[members[0]]
        if members[1:] and all(rows[index].label is None and rows[index].value is None for index in members):
            for index in members:
                numbered[index] = replace(rows[index], label=f".p{members[0] + 1}.")
        if members[1:] and (value := _common_value([rows[index] for index in members])) is not None:
            for index in members:
                numbered[index] = replace(rows[index], value=value)
        elif first.value is None and not first.exogenous:
            for index in members:
                numbered[index] = replace(numbered[index], free=count)
            count += 1
    return tuple(numbered)


def _common_value(equal: Sequence[Row]) -> float | None:
    values = {row.value for row in equal} - {None}
    if len(values) > 1 or any(row.exogenous for row in equal):
        row = equal[0]
        message = f"{row.lhs} {row.op} {row.rhs} is held equal to a parameter that is fixed to another value."
        raise ModelError("conflicting-values", f"{message} Drop the label or a value, or use group_partial.")
    return next(iter(values), None)


def _referred_to(rows: Sequence[Row], blocks: Sequence[Block]) -> dict[str, int]:
    """Find the row that each label such as "f=~x2" names."""
    wanted = {row.label for row in rows if row.label and "~" in row.label}
    if not wanted:
        return {}
    found = {name: index for index, row in enumerate(rows) if (name := full_name(row, blocks[row.block])) in wanted}
    if unknown := wanted - found.keys():
        raise ModelError("unknown-label", f"The model has no parameter {min(unknown)} to be equal to.")
    return found


def _merge_references(sets: dict[Hashable, list[int]], targets: set[int]) -> None:
    """Rows that name another are filed under its index; put them in whichever set that row is in."""
    for target in targets:
        home = next(key for key, members in sets.items() if target in members)
        if home != target:
            sets[home] += sets.pop(target)


def _kind(row: Row, block: Block) -> str | None:
    """The row's name in `group_equal`."""
    if block.is_unreported(row):
        return None
    if row.op in ("=~", "~"):
        return {"=~": "loadings", "~": "regressions", "<~": "composite.weights"}[block.operator(row)]
    if row.op in ("|", "~*~"):
        return "thresholds" if row.op == "|" else None
    if row.lhs in block.exogenous:
        return None
    latent = row.lhs in block.latent
    if row.op == "~1":
        return "means" if latent else "intercepts"
    if row.is_variance:
        return "lv.variances" if latent else "residuals"
    return "lv.covariances" if latent or row.rhs in block.latent else "residual.covariances"


def partial_keys(options: Options) -> set[Key]:
    exempt: set[Key] = set()
    for text in options.group_partial:
        try:
            exempt |= parse(text).sections[0].terms.keys()
        except FedsemError:
            raise ModelError("bad-option", f"group_partial {text!r} is not a parameter such as x3~1.") from None
    return exempt


def _require_present(exempt: set[Key], rows: Sequence[Row]) -> None:
    if exempt and (absent := exempt - {key_of(row.lhs, row.op, row.rhs) for row in rows}):
        raise ModelError("bad-option", f"group_partial names {''.join(min(absent))!r}, which is not in the model.")
