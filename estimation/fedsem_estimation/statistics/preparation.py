"""A filter and definitions, as written and as expressions in the offered columns alone."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from msgspec import Struct, structs

from fedsem_base.errors import ModelError
from fedsem_estimation.limits import MAX_ROW_TERMS, require_at_most
from fedsem_estimation.statistics.labels import is_number
from fedsem_estimation.syntax.expressions import Expression, Position, call, validate
from fedsem_estimation.syntax.row_functions import ROW_FUNCTIONS
from fedsem_estimation.syntax.row_grammar import read_expression

_FILTER = "the filter"
_COMPARES_TEXT = ("==", "!=", "%in%", "level")


class Preparation(Struct, frozen=True, dict=True, forbid_unknown_fields=True, omit_defaults=True):
    """Only the text travels. A node parses it itself, so its custodian reads exactly what it evaluates."""

    where: str = ""
    definitions: dict[str, str] = {}

    @cached_property
    def expressions(self) -> dict[str, Expression]:
        """A definition may use the others. Its own name means the offered column, as in `x = 6 - x`."""
        uses = {name: self._written[name].names & self.definitions.keys() - {name} for name in self.definitions}
        found: dict[str, Expression] = {}
        try:
            for name in TopologicalSorter(uses).static_order():
                with _within(name):
                    found[name] = typed(_substituted(self._written[name], found))
        except CycleError as error:
            raise ModelError(
                "bad-definition", f"These definitions use each other: {', '.join(error.args[1][1:])}."
            ) from None
        return found

    @cached_property
    def clauses(self) -> tuple[Expression, ...]:
        """The filter is true where all of these are. Each may be evaluated at a different node."""
        if not self.where:
            return ()
        known = self.expressions
        with _within(_FILTER):
            clauses = tuple(_conjuncts(typed(_substituted(self._written[_FILTER], known))))
            for clause in clauses:
                if is_text(clause) or not clause.names:
                    raise clause.position.error("bad-filter", "each part must be a condition on a variable.")
        return clauses

    def only(self, names: set[str]) -> "Preparation":
        """Drop the definitions on which neither these names nor the filter depend."""
        wanted = names | (self._written[_FILTER].names if self.where else set())
        for name in reversed(self.expressions):
            if name in wanted:
                wanted |= self._written[name].names
        return Preparation(self.where, {name: text for name, text in self.definitions.items() if name in wanted})

    def place(self, column: str) -> str:
        """Say where a column is first named, for an error. It is empty if no expression names it."""
        for name, written in self._written.items():
            for node in written.walk():
                if node.kind == "name" and node.text == column:
                    return f" {column} is named in {_title(name)}, at column {node.position.column}."
        return ""

    def require_levels(self, declared: Mapping[str, tuple[str, ...]]) -> None:
        """Refuse a comparison with no declared level, if nobody could then pass it or only the case is wrong."""
        for name, whole in (*self.expressions.items(), *((_FILTER, clause) for clause in self.clauses)):
            with _within(name):
                for node in whole.walk():
                    _require_level(node, declared, is_decisive=node is whole and node.text != "!=")

    @cached_property
    def _written(self) -> dict[str, Expression]:
        written = {}
        for name, text in ({_FILTER: self.where} if self.where else {}).items() | self.definitions.items():
            with _within(name):
                written[name] = read_expression(text)
        return dict(sorted(written.items()))


def is_text(node: Expression) -> bool:
    return node.kind in ("text", "label") or (node.parts("ifelse") != (node,) and any(map(is_text, node.arguments[1:])))


def is_logical(node: Expression) -> bool:
    return node.kind == "call" and node.text in ROW_FUNCTIONS and ROW_FUNCTIONS[node.text].is_logical


def typed(node: Expression, as_text: bool = False) -> Expression:
    """Check an expression, and mark each column as a `name` (a number), a `label` (text) or `either`."""
    if node.kind == "name" and as_text:
        return structs.replace(node, kind="label")
    if node.kind != "call":
        if node.kind == "number" and as_text and node.text != "nan":
            raise node.position.error("mixed-types", f"{node.text} is a number among texts. Put it in quotes.")
        return node
    arguments = node.arguments
    if node.text in _COMPARES_TEXT:
        arguments = tuple(typed(each, any(map(is_text, node.arguments))) for each in arguments)
    elif node.text == "ifelse":
        arguments = (_number(arguments[0]), *(typed(each, as_text or is_text(node)) for each in arguments[1:]))
    elif node.text == "is.na":
        arguments = tuple(
            structs.replace(each, kind="either") if each.kind == "name" else typed(each) for each in arguments
        )
    else:
        arguments = tuple(map(_number, arguments))
    if as_text and node.text != "ifelse":
        raise node.position.error("mixed-types", "this gives a number, where text is needed.")
    if node.text not in ROW_FUNCTIONS:
        validate(
            call(node.text, node.position, *[Expression("number", "0", node.position)] * len(arguments)), ROW_FUNCTIONS
        )
    elif (count := ROW_FUNCTIONS[node.text].arguments) not in (None, len(arguments)):
        raise node.position.error("syntax", f"{node.text}() takes {count} argument{'s' * (count != 1)}.")
    return structs.replace(node, arguments=arguments)


def additive_terms(node: Expression) -> list[Expression]:
    """Write an expression as a sum, multiplying out constants, so that different nodes can each add their terms."""
    if node.kind != "call":
        return [node]
    varying = [place for place, argument in enumerate(node.arguments) if argument.names]
    if node.text in ("+", "sum"):
        return [term for argument in node.arguments for term in additive_terms(argument)]
    if node.text == "mean":
        count = Expression("number", str(len(node.arguments)), node.position)
        return additive_terms(call("divide", node.position, structs.replace(node, text="+"), count))
    if (node.text in ("-", "*") and len(varying) == 1) or (node.text == "divide" and varying == [0]):
        before, (inner, *after) = node.arguments[: varying[0]], node.arguments[varying[0] :]
        return [call(node.text, node.position, *before, term, *after) for term in additive_terms(inner)]
    return [node]


def factors_of(node: Expression) -> list[Expression]:
    """Write an expression as a product."""
    one = Expression("number", "1", node.position)
    if node.kind != "call" or node.text not in ("*", "-", "divide"):
        return [node]
    if node.text == "*":
        return [factor for argument in node.arguments for factor in factors_of(argument)]
    return [*factors_of(node.arguments[0]), call(node.text, node.position, one, *node.arguments[1:])]


def own_terms(node: Expression, has: Callable[[Expression], bool], of_factors: bool) -> list[Expression]:
    """List what a holder has of an expression: terms of a sum and, with `of_factors`, terms of a product's factors."""
    found = []
    for term in additive_terms(node):
        factors = factors_of(term) if of_factors and not has(term) else [term]
        found += [part for factor in factors for part in additive_terms(factor) if part.names and has(part)]
    return found


def offered(name: str) -> Expression:
    return Expression("name", name, Position(1, 1))


def _require_level(node: Expression, declared: Mapping[str, tuple[str, ...]], is_decisive: bool) -> None:
    if node.kind != "call" or node.text not in ("==", "!=", "%in%"):
        return
    texts = [each for each in node.arguments if each.kind == "text" and not is_number(each.text)]
    column, *others = [each for each in node.arguments if each not in texts] or [node]
    levels = declared.get(column.text, ()) if column.kind == "label" and not others else ()
    given = {each.text for each in texts}
    is_miscased = not {text.casefold() for text in given}.isdisjoint(map(str.casefold, levels))
    if levels and given.isdisjoint(levels) and (is_decisive or is_miscased):
        message = f"{column.text} has no level {texts[0].text!r:.60}. Its levels are {', '.join(levels):.200}."
        raise texts[0].position.error("unknown-level", message)


def _number(node: Expression) -> Expression:
    if is_text(node):
        raise node.position.error("mixed-types", "text can only be compared with ==, != or %in%, or chosen by ifelse.")
    return typed(node)


def _conjuncts(node: Expression) -> Iterator[Expression]:
    for part in node.parts("&"):
        yield from [part] if part is node else _conjuncts(part)


def _substituted(node: Expression, known: dict[str, Expression]) -> Expression:
    def replaced(part: Expression) -> Expression:
        if part.kind == "call":
            return call(part.text, part.position, *map(replaced, part.arguments))
        return known.get(part.text, part) if part.kind == "name" else part

    whole = replaced(node)
    for count, _ in enumerate(whole.walk(), 1):
        require_at_most(count, MAX_ROW_TERMS, "terms in a filter or a definition, with the definitions that it uses")
    return whole


def _title(name: str) -> str:
    return name if name == _FILTER else f"the definition of {name}"


@contextmanager
def _within(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(error.code, f"In {_title(name):.100}: {error.message[0].lower()}{error.message[1:]}") from None
