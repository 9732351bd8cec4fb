"""What stands before the * of a term: a value, a label, a starting value or a bound."""

import math

from msgspec import Struct

from fedsem_base.errors import UnsupportedError
from fedsem_estimation.limits import MAX_GROUPS, require_at_most
from fedsem_estimation.syntax.expressions import Expression, Position, evaluate, validate

Entry = float | str | None

_UNSUPPORTED = {"rv": "Random slopes", "prior": "Priors"}


class Modifier(Struct, frozen=True):
    """A `value` (NaN frees), `label`, `start`, `lower` or `upper` has one entry for all groups, or one for each."""

    kind: str
    entries: tuple[Entry, ...]
    position: Position


def read_modifier(node: Expression) -> Modifier:
    if node.kind == "call" and node.text in _UNSUPPORTED:
        message = f"{node.position}: {_UNSUPPORTED[node.text]}, as in {node.text}(), are not supported."
        raise UnsupportedError("unsupported-operator", message)
    if node.kind == "call" and node.text in ("start", "lower", "upper", "label", "equal"):
        entries = tuple(_entry(each) for argument in node.arguments for each in _listed(argument))
        kind = "label" if node.text == "equal" else node.text
        if any(isinstance(entry, str) != (kind == "label") for entry in entries if entry is not math.nan):
            raise node.position.error("syntax", f"{node.text}() takes {'names' if kind == 'label' else 'numbers'}.")
        return Modifier(kind, tuple(None if each is math.nan else each for each in entries), node.position)
    entries = tuple(map(_entry, _listed(node)))
    return Modifier("label" if str in map(type, entries) else "value", entries, node.position)


def _listed(node: Expression) -> list[Expression]:
    """Spell out c() and rep()."""
    if node.kind != "call" or node.text not in ("c", "rep"):
        return [node]
    if node.text == "c":
        found = [each for argument in node.arguments for each in _listed(argument)]
    elif len(node.arguments) == 2 and (times := node.arguments[1].text).isdecimal() and 0 < float(times) <= MAX_GROUPS:
        found = _listed(node.arguments[0]) * int(float(times))
    else:
        raise node.position.error("syntax", "rep() takes a modifier and the number of groups, as in rep(0, 3).")
    require_at_most(len(found), MAX_GROUPS, "groups")
    return found


def _entry(node: Expression) -> Entry:
    if node.kind in ("name", "text"):
        # Spaces mean nothing in a parameter's name, such as "f =~ b", but they tell labels apart.
        text = "".join(node.text.split()) if "~" in node.text else node.text.strip()
        return math.nan if text == "NA" else text
    if node.kind == "number":
        value = float(node.text)
    elif node.text == "/" or node.names:
        raise node.position.error(
            "syntax", "a modifier is a label, NA, a number, or arithmetic on numbers in brackets."
        )
    else:
        validate(node)
        value = float(evaluate(node, {}).value)
    if not abs(value) < 1e100:
        raise node.position.error("syntax", "this modifier is undefined or too large.")
    return value
