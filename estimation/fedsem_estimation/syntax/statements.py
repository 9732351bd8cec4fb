"""Model text as statements: terms with their modifiers, block by block, then definitions and constraints."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct

from fedsem_base.errors import ModelError, UnsupportedError
from fedsem_estimation.limits import MAX_EXPRESSIONS, MAX_PARAMETERS, require_at_most
from fedsem_estimation.syntax.expressions import Expression, Position, validate
from fedsem_estimation.syntax.grammar import BlockHeader, Relation, read_lines
from fedsem_estimation.syntax.modifiers import Modifier, read_modifier

TermOperator = Literal["=~", "~", "~~", "~1", "|", "~*~"]
Key = tuple[str, TermOperator, str]

_COMPARISONS: dict[str, Literal["==", "<", ">"]] = {"==": "==", "<": "<", "<=": "<", ">": ">", ">=": ">"}
_FORMULAS: dict[str, TermOperator] = {"=~": "=~", "~": "~", "~~": "~~", "<~": "~", "|": "|", "~*~": "~*~"}
_UNSUPPORTED = {
    "|~": "Instruments",
    ":~": "Distributions",
    "~>": "Paths written from source to target",
    "%": "Group weights",
}
_MENTIONS = 10 * MAX_PARAMETERS


class Term(Struct, frozen=True):
    lhs: str
    op: TermOperator
    rhs: str
    modifiers: tuple[Modifier, ...]
    position: Position


class ConstraintStatement(NamedTuple):
    left: Expression
    op: Literal["==", "<", ">"]
    right: Expression


@dataclass(frozen=True)
class Section:
    """The terms under one `level:` or `group:` line, or all of them if there is none."""

    header: BlockHeader | None
    terms: dict[Key, Term] = field(default_factory=dict)
    latent: dict[str, None] = field(default_factory=dict)
    products: dict[str, tuple[str, ...]] = field(default_factory=dict)
    composites: dict[str, dict[str, None]] = field(default_factory=dict)
    """This maps each composite to its parts. It is a latent variable, and its weights are among the regressions."""
    exploratory: dict[str, str] = field(default_factory=dict)
    """This maps each exploratory factor to the name in its efa()."""
    outer: BlockHeader | None = None
    """This is the `group:` line under which a `level:` block stands."""


@dataclass(frozen=True)
class Statements:
    sections: list[Section] = field(default_factory=list)
    definitions: dict[str, Expression] = field(default_factory=dict)
    comparisons: list[ConstraintStatement] = field(default_factory=list)
    spellings: dict[tuple[str, ...], Expression] = field(default_factory=dict)
    """A product is known by the way that it is first written, whichever factor comes first later."""

    @property
    def divided_by(self) -> str | None:
        header = self.sections[0].outer or self.sections[0].header
        return header.kind if header else None

    @property
    def two_level(self) -> bool:
        return any(section.header and section.header.kind == "level" for section in self.sections)


def key_of(lhs: str, op: TermOperator, rhs: str) -> Key:
    """What identifies a parameter: a covariance is the same either way round."""
    return (rhs, op, lhs) if op == "~~" and rhs < lhs else (lhs, op, rhs)


def parse(text: str) -> Statements:
    found, mentions = Statements(), 0
    for line in read_lines(text):
        if isinstance(line, BlockHeader):
            _open_section(found, line)
        elif line.operator in _FORMULAS:
            if not found.sections:
                found.sections.append(Section(None))
            mentions += _add_formula(found, line)
            require_at_most(mentions, _MENTIONS, "mentions of parameters")
        elif line.operator in _UNSUPPORTED:
            what = f"{_UNSUPPORTED[line.operator]} ({line.operator})"
            raise UnsupportedError("unsupported-operator", f"{line.position}: {what} are not supported.")
        else:
            _add_expression(found, line)
    if not found.sections:
        raise ModelError("empty-model", "The model has no formula. Write one, such as y ~ x or f =~ a + b + c.")
    for section in found.sections:
        if section.header and not section.terms:
            raise section.header.position.error("empty-model", "this block has no formula.")
    if not found.sections[0].terms:
        raise ModelError("empty-model", "The model has no observed variable.")
    return found


def read_hypotheses(text: str, known: Container[str]) -> tuple[ConstraintStatement, ...]:
    """Read the constraints of a Wald test, which may use the `known` labels and defined parameters."""
    found = Statements()
    try:
        for line in read_lines(text) if text else ():
            if isinstance(line, BlockHeader) or line.operator != "==":
                raise line.position.error("syntax", "each constraint is an equality, such as a == b.")
            _add_expression(found, line)
            for name in sorted(line.left.names | line.right.names):
                if name not in known:
                    raise line.position.error("unknown-label", f"{name} is neither a label nor defined in the model.")
    except ModelError as error:
        raise ModelError(error.code, f"Option wald: {error}") from None
    return tuple(found.comparisons)


def with_constraints(text: str, constraints: str) -> str:
    """Add the option of that name to the model's text, once it is clear that it holds no formula."""
    found = Statements()
    try:
        for line in read_lines(constraints):
            if isinstance(line, BlockHeader) or line.operator not in (*_COMPARISONS, ":="):
                raise line.position.error("syntax", "only ==, <, > and := belong here. Write formulas in the model.")
            _add_expression(found, line)
    except ModelError as error:
        raise ModelError(error.code, f"Option constraints: {error}") from None
    return f"{text.rstrip()}\n{constraints}"


def _open_section(found: Statements, header: BlockHeader) -> None:
    if header.kind not in ("level", "group"):
        message = f"{header.position}: {header.kind}: blocks are not supported, only level: and group: blocks."
        raise UnsupportedError("unsupported-operator", message)
    if found.sections and found.divided_by is None:
        raise header.position.error("syntax", f"every formula must come after a {header.kind}: line.")
    last, outer = found.sections[-1] if found.sections else None, None
    if last and header.kind == "level":
        is_first = last.header and last.header.kind == "group" and not last.terms
        outer = found.sections.pop().header if is_first else last.outer
    if found.sections and found.divided_by != (outer or header).kind:
        raise header.position.error(
            "syntax", "with both kinds of block, write each group: line before its level: lines."
        )
    found.sections.append(Section(header, outer=outer))


def _add_expression(found: Statements, line: Relation) -> None:
    validate(line.left)
    validate(line.right)
    if line.operator in _COMPARISONS:
        found.comparisons.append(ConstraintStatement(line.left, _COMPARISONS[line.operator], line.right))
    elif line.left.kind != "name":
        raise line.left.position.error("syntax", "the left side of := must be one new name.")
    elif line.left.text in found.definitions:
        raise line.left.position.error("duplicate-definition", f"{line.left.text} is defined twice.")
    else:
        found.definitions[line.left.text] = line.right
    require_at_most(len(found.comparisons) + len(found.definitions), MAX_EXPRESSIONS, "definitions and constraints")


def _add_formula(found: Statements, line: Relation) -> int:
    """Add a term for each pair of the two sides, and count them. Each side is first rid of its repeats."""
    section, op = found.sections[-1], _FORMULAS[line.operator]
    lefts = dict.fromkeys(_left(found, node, line.operator) for node in line.left.parts("+"))
    rights: dict[Key, Term] = {}
    for node in line.right.parts("+"):
        if not (node.kind == "number" and op == "=~" and float(node.text) == 0):
            _add_term(rights, _term(found, next(iter(lefts)), line.operator, node))
    for lhs in lefts:
        if line.operator == "<~":
            section.composites.setdefault(lhs, {}).update((term.rhs, None) for term in rights.values())
        for term in rights.values():
            if term.rhs == lhs and op in ("=~", "~"):
                raise term.position.error("self-reference", f"{lhs} cannot be on both sides of {line.operator}.")
            _add_term(section.terms, Term(lhs, term.op, term.rhs, term.modifiers, term.position))
    return len(lefts) * len(rights)


def _left(found: Statements, node: Expression, operator: str) -> str:
    section, (*factors, target) = found.sections[-1], node.parts("*")
    is_efa = operator == "=~" and [(each.kind, each.text) for each in factors] == [("call", "efa")]
    if target.kind != "name" or (factors and not is_efa):
        raise node.position.error("syntax", f"the left side of {operator} takes only variable names, joined by +.")
    name = _variable(found, target)
    if is_efa:
        block = factors[0].arguments[0].text
        if section.exploratory.setdefault(name, block) != block:
            raise node.position.error("conflicting-modifiers", f"{name} is in two efa() blocks.")
    if operator in ("=~", "<~"):
        section.latent[name] = None
    return name


def _variable(found: Statements, node: Expression) -> str:
    if len(node.factors) > 2:
        advice = f"Define it, as in define={{'product': '{' * '.join(node.factors):.80}'}}."
        raise node.position.error("long-product", f"a product has two factors. {advice}")
    if node.factors:
        node = found.spellings.setdefault(tuple(sorted(node.factors)), node)
        found.sections[-1].products[node.text] = node.factors
    return node.text


def _term(found: Statements, lhs: str, operator: str, node: Expression) -> Term:
    *factors, target = node.parts("*")
    modifiers = tuple(map(read_modifier, factors))
    if operator == "~" and target.kind == "number" and float(target.text) in (0, 1):
        if float(target.text) == 0 and all(each.kind != "value" for each in modifiers):
            modifiers += (Modifier("value", (0.0,), target.position),)
        return Term(lhs, "~1", "", modifiers, node.position)
    if target.kind == "call" and target.text not in "-/":
        advice = "Make it a variable with the option define, as in define={'square': 'x^2'}."
        raise target.position.error("syntax", f"a term cannot be computed in a formula. {advice}")
    if target.kind != "name":
        raise target.position.error("syntax", "expected a variable. A modifier comes first, as in -0.5*x or (1/3)*x.")
    return Term(lhs, _FORMULAS[operator], _variable(found, target), modifiers, node.position)


def _add_term(terms: dict[Key, Term], term: Term) -> None:
    key = key_of(term.lhs, term.op, term.rhs)
    if key in terms:
        terms[key] = _merged(terms[key], terms[key].modifiers + term.modifiers)
    else:
        terms[key] = _merged(term, term.modifiers) if term.modifiers[1:] else term
        require_at_most(len(terms), MAX_PARAMETERS, "parameters")


def _merged(term: Term, modifiers: tuple[Modifier, ...]) -> Term:
    """A term may be repeated to give it several modifiers, as long as they agree."""
    merged: dict[str, Modifier] = {}
    for modifier in modifiers:
        if merged.setdefault(modifier.kind, modifier).entries != modifier.entries:
            name = f"{term.lhs} {term.op} {term.rhs}".strip()
            raise modifier.position.error("conflicting-modifiers", f"{name} is given a second {modifier.kind}.")
    return Term(term.lhs, term.op, term.rhs, tuple(merged.values()), term.position)
