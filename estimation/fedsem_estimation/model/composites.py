"""A composite as lavaan 0.7 has it: its parts relate to all other variables only through their weighted sum.

It is fitted as a latent variable with a pseudo-indicator (Rose et al., 2019). With c = k·x₁ + Σ wⱼxⱼ, the part x₁ is
(c − Σ wⱼxⱼ) / k and has no residual. The other parts are regressed on c, and their residuals covary freely. So the
composite may predict, covary and be regressed like any factor, and the model needs no constraint.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations_with_replacement

from msgspec.structs import replace

from fedsem_base.errors import ModelError, UnsupportedError
from fedsem_estimation.model.table import Block, Row
from fedsem_estimation.options import Options
from fedsem_estimation.syntax.statements import Section

_OTHERWISE = "To take the parts as ordinary predictors, as lavaan 0.6 does, set composites to false."


def require_composable(section: Section, block: Block, options: Options) -> None:
    if not block.parts:
        return
    if block.level or options.ordered or options.resolve_estimator(two_level=False).is_diagonal:
        message = "Composites need one level, continuous variables, and an estimator of the ML family, GLS or WLS."
        raise UnsupportedError("unsupported-operator", f"{message} {_OTHERWISE}")
    mentions = Counter(name for term in section.terms.values() for name in (term.lhs, term.rhs))
    for name in block.parts:
        if mentions[name] > 1 or name in block.latent:
            message = f"{name} is part of a composite, so it must be observed and be in no other statement."
            raise UnsupportedError("unsupported-operator", f"{message} {_OTHERWISE}")


def composed(rows: list[Row], block: Block, has_means: bool) -> list[Row]:
    """Take one block's rows. The stated ones keep their places."""
    if not block.parts:
        return rows
    pivots = {name: _pivot(name, rows, block) for name in block.composites}
    kept = [_turned(row, pivots, block) for row in rows if row.lhs not in block.parts]
    return kept + [row for name, pivot in pivots.items() for row in _of_parts(pivot, block.composites[name], has_means)]


def _pivot(name: str, rows: list[Row], block: Block) -> Row:
    for row in rows:
        if row.lhs == name and block.operator(row) == "<~" and row.value:
            return row
    raise ModelError("not-identified", f"The composite {name} needs a fixed weight, as in {name} <~ 1*a + b.")


def _turned(row: Row, pivots: dict[str, Row], block: Block) -> Row:
    if (pivot := pivots.get(row.lhs)) is None:
        return row
    assert pivot.value
    if row is pivot:
        return replace(row, moved=(pivot.rhs, row.lhs), gain=pivot.value**2)
    if block.operator(row) == "<~":
        return replace(row, moved=(pivot.rhs, row.rhs), gain=-pivot.value)
    if row.is_variance or row.op == "~1":
        if row.value:
            raise ModelError("bad-model", f"The mean and variance of {row.lhs} follow from its parts. Do not fix them.")
        return replace(row, value=None)  # In lavaan 0.6, c ~~ 0*c says that the sum has no error.
    return row


def _of_parts(pivot: Row, parts: tuple[str, ...], has_means: bool) -> Iterator[Row]:
    others, index = [name for name in parts if name != pivot.rhs], pivot.block
    yield Row(pivot.rhs, "~~", pivot.rhs, index, 0.0)
    yield from (Row(name, "~", pivot.lhs, index) for name in others)
    yield from (Row(one, "~~", other, index) for one, other in combinations_with_replacement(others, 2))
    yield from (Row(name, "~1", "", index, 0.0 if name == pivot.rhs else None) for name in parts if has_means)
