"""The grammar. Both sides of every statement are read as arithmetic; `statements` gives them their meaning."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from estimation.limits import MAX_CHARACTERS, MAX_NESTING, require_at_most
from estimation.syntax.expressions import Node, Position

_GRAMMAR = r"""
start: (_line? _END)* _line?
_line: relation | header
header: HEADER
relation: sum OPERATOR sum

?sum: product ((PLUS | MINUS) product)*
?product: signed ((TIMES | OVER | QUERY) signed)*
?signed: atom | atom POWER signed -> power | (PLUS | MINUS) signed -> sign
?atom: NAME -> name
     | NUMBER -> number
     | TEXT -> text
     | NAME _OPEN sum (_COMMA sum)* _CLOSE -> call
     | _OPEN sum _CLOSE

HEADER.3: /(?<![^\n;])[ \t]*(level|group)[ \t]*:(?!=)[ \t]*[^\s;#!][^\n;#!~]*(?![^\n;#!])/
NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?(?![\w.])/
NAME: /(?![0-9])[\w.][\w.\u0300-\u036f\u0900-\u0dff]*([ \t]*:[ \t]*(?![0-9])[\w.]+)*/
OPERATOR: /=[ \t]*~|~\*~|~~|<~|:=|==|<=|>=|[~<>|]/
TEXT: /"[^"\n]*"|'[^'\n]*'/
POWER.2: "^" | "**"
PLUS: "+"
MINUS: "-"
TIMES: "*"
OVER: "/"
QUERY: "?"
_OPEN: "("
_CLOSE: ")"
_COMMA: ","
_END: /[\n;]/
%ignore /[^\S\n]+|[#!][^\n]*|\ufeff/
"""

_INFIX = {"OPERATOR", "PLUS", "TIMES", "OVER", "QUERY", "POWER", "_COMMA"}
_EXPECTS_MORE = _INFIX | {"MINUS", "_OPEN"}
_CARRIES_ON = _INFIX | {"_CLOSE"}


class Header(NamedTuple):
    kind: str
    name: str
    position: Position


class Relation(NamedTuple):
    left: Node
    operator: str
    right: Node
    position: Position
    """The operator's."""


def read_lines(text: str) -> list[Header | Relation]:
    require_at_most(len(text), MAX_CHARACTERS, "characters of model text")
    try:
        lines: list[Header | Relation] = _parser().parse(text)  # type: ignore[assignment]
    except UnexpectedCharacters as error:
        raise Position(error.line, error.column).error("syntax", f"unexpected character {error.char!r}.") from None
    except UnexpectedToken as error:
        raise _position(error.token).error("syntax", _explain(error)) from None
    return lines


def _explain(error: UnexpectedToken) -> str:
    if error.token.type in ("$END", "_END"):
        return "the statement is incomplete. It needs two sides, an operator such as ~ or =~, and closed brackets."
    if error.token.type == "NAME":
        return f"unexpected {error.token.value!r:.60}. Join terms with +; a name cannot contain spaces."
    return f"unexpected {error.token.value.strip()!r:.60}."


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", postlex=_JoinLines(), transformer=_Build())


class _JoinLines(PostLex):
    """Drops the line breaks inside a statement: those after or before an operator."""

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        previous, pending = "", None
        for token in stream:
            if token.value == "\n":
                pending = pending or token
                continue
            if pending and previous not in _EXPECTS_MORE and token.type not in _CARRIES_ON:
                yield pending
            previous, pending = token.type, None
            yield token


def _position(token: Token) -> Position:
    return Position(token.line or 1, token.column or 1)


def _call(function: str, position: Position, *arguments: Node) -> Node:
    depth = 1 + max(argument.depth for argument in arguments)
    require_at_most(depth, MAX_NESTING, "levels of nesting in an expression")
    return Node("call", function, position, arguments, depth)


def _chained(function: str, parts: list[Node | Token]) -> Node:
    """a − b as the sum of a and −b, and a / b as the product of a and 1/b, so that long chains stay flat."""
    terms: list[Node] = []
    operator = ""
    for part in parts:
        if isinstance(part, Token):
            operator = part.value
        elif operator == "?":
            terms[-1:] = _call("start", terms[-1].position, terms[-1]), part
        else:
            terms.append(_call(operator, part.position, part) if operator in ("-", "/") else part)
    return _call(function, terms[0].position, *terms)


class _Build(Transformer[Token, list[Header | Relation]]):
    def start(self, lines: list[Header | Relation]) -> list[Header | Relation]:
        return lines

    def header(self, parts: tuple[Token]) -> Header:
        kind, name = parts[0].split(":", 1)
        return Header(kind.strip(), name.strip().strip("\"'"), _position(parts[0]))

    def relation(self, parts: tuple[Node, Token, Node]) -> Relation:
        return Relation(parts[0], "".join(parts[1].split()), parts[2], _position(parts[1]))

    def sum(self, parts: list[Node | Token]) -> Node:
        return _chained("+", parts)

    def product(self, parts: list[Node | Token]) -> Node:
        return _chained("*", parts)

    def power(self, parts: tuple[Node, Token, Node]) -> Node:
        return _call("^", parts[0].position, parts[0], parts[2])

    def sign(self, parts: tuple[Token, Node]) -> Node:
        return _call("-", _position(parts[0]), parts[1]) if parts[0] == "-" else parts[1]

    def call(self, parts: tuple[Token, *tuple[Node, ...]]) -> Node:
        return _call(parts[0].value, _position(parts[0]), *parts[1:])

    def name(self, parts: tuple[Token]) -> Node:
        return Node("name", "".join(parts[0].split()), _position(parts[0]))

    def number(self, parts: tuple[Token]) -> Node:
        return Node("number", parts[0].value, _position(parts[0]))

    def text(self, parts: tuple[Token]) -> Node:
        return Node("text", parts[0][1:-1], _position(parts[0]))


def spell(node: Node, inside: str = "") -> str:
    """An expression as text, without spaces, as lavaan prints it."""
    if node.kind != "call":
        return node.text
    if node.text not in _BINDING:
        return f"{node.text}({','.join(map(spell, node.arguments))})"
    parts = [spell(argument, node.text) for argument in node.arguments]
    if node.text in "-/":
        return f"({node.text}{parts[0]})" if inside == "^" else node.text + parts[0]
    text = node.text.join(parts).replace("+-", "-").replace("*/", "/")
    return f"({text})" if _BINDING[node.text] <= _BINDING.get(inside, 0) else text


_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "^": 3}
