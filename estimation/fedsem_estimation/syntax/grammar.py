"""The grammar. Both sides of every statement are read as arithmetic; `statements` gives them their meaning."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from operator import itemgetter
from typing import Any, cast
from unicodedata import category

from lark import Lark, Token, Transformer, UnexpectedToken
from lark.lark import PostLex
from msgspec import Struct

from fedsem_estimation.limits import MAX_CHARACTERS, require_at_most
from fedsem_estimation.syntax.expressions import Expression, Position, call

# Where `factor` is ambiguous the parser shifts, so a power binds tighter than a sign, and groups to the right.
_GRAMMAR = r"""
lines: -> no_lines
     | lines _END -> blank
     | lines HEADER _END -> header
     | lines sum OPERATOR sum _END -> relation

sum: product -> alone
   | terms
terms: product (PLUS | MINUS) product -> begin
     | terms (PLUS | MINUS) product -> extend
product: factor -> alone
       | factor (TIMES | OVER | QUERY) factor ((TIMES | OVER | QUERY) factor)*
factor: NAME -> name
      | NUMBER -> number
      | TEXT -> text
      | NAME _OPEN sum (_COMMA sum)* _CLOSE -> call
      | _OPEN sum _CLOSE -> alone
      | factor POWER factor -> power
      | (PLUS | MINUS) factor -> sign

HEADER.3: /(?<![^\n;])[ \t]*(level|group|class|block)[ \t]*:(?!=)[ \t]*[^\s;#!][^\n;#!~]*(?![^\n;#!])/
NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?(?![\w.])/
NAME: /(?![0-9])[\w.][\w.MARKS]*([ \t]*:[ \t]*(?![0-9])[\w.][\w.MARKS]*)*/
OPERATOR: /[=~<][ \t]*~|~\*~|\|~|:~|~>|:=|==|<=|>=|[~<>|%]/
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
BLANK: /[^\S\n]+|[#!][^\n]*|\ufeff/
STRAY.-1: /./
%ignore BLANK
"""

_INFIX = {"OPERATOR", "PLUS", "TIMES", "OVER", "QUERY", "POWER", "_COMMA"}
_EXPECTS_MORE = _INFIX | {"MINUS", "_OPEN"}
_CARRIES_ON = _INFIX | {"_CLOSE"}
_TILDES = str.maketrans("\u02dc\u223c\uff5e", "~~~")
"""Text that is copied from a PDF has these in place of a tilde."""
_OPERATORS = " Use =~ for a factor, ~ for a regression, := for a definition or == for a constraint."


class BlockHeader(Struct, frozen=True):
    kind: str
    name: str
    position: Position


class Relation(Struct, frozen=True):
    left: Expression
    operator: str
    right: Expression
    position: Position
    """This is the operator's position."""


def read_lines(text: str) -> list[BlockHeader | Relation]:
    require_at_most(len(text), MAX_CHARACTERS, "characters of model text")
    parser = _ASCII_PARSER if text.isascii() else _parser(with_marks=True)
    try:
        return cast(_Lines, parser.parse("\n".join(text.translate(_TILDES).splitlines())))
    except UnexpectedToken as error:
        raise _at(error.token).error("syntax", _explain(error.token)) from None


def _at(token: Token) -> Position:
    return Position(token.line or 1, token.column or 1)


def _explain(token: Token) -> str:
    if token.type == "_END":
        return "the statement is incomplete. It needs two sides, an operator such as ~ or =~, and closed brackets."
    if token.type == "STRAY" and token.isdigit():
        return "a name cannot begin with a digit. Rename the column, or put * after a modifier, as in 1*x."
    if token.type == "STRAY":
        return f"unexpected character {token.value!r}.{_OPERATORS * (token == '=')}"
    if token.type == "NAME":
        return f"unexpected {token.value!r:.60}. Join terms with +; a name cannot contain spaces."
    return f"unexpected {token.value.strip()!r:.60}."


@cache
def _parser(*, with_marks: bool) -> Lark:
    """A name may hold combining marks and joiners, which Python does not count as letters."""
    marks = "".join(letter for letter in map(chr, range(0x1F000 if with_marks else 0)) if category(letter)[0] == "M")
    grammar = _GRAMMAR.replace("MARKS", marks + "\u200c\u200d")
    return Lark(grammar, start="lines", parser="lalr", lexer="basic", postlex=_JoinLines(), transformer=_Build())


class _JoinLines(PostLex):
    """Drops the line breaks inside a statement, which are those next to an operator, and ends the last statement."""

    always_accept = ("STRAY",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        tokens, previous, line_break = list(stream), Token("_END", ""), None
        for index, token in enumerate(tokens):
            if token.type == "STRAY":
                raise _at(token).error("syntax", _explain(token))
            if token == "\n":
                line_break = line_break or token
                continue
            if line_break and previous.type not in _EXPECTS_MORE and _begins_statement(tokens, index):
                yield line_break
            previous, line_break = token, None
            yield token
        yield Token.new_borrow_pos("_END", "", previous)


def _begins_statement(tokens: list[Token], first: int) -> bool:
    """Say whether a line's first token begins a statement. A minus does if an operator follows, as in `-a < 0`."""
    if tokens[first].type != "MINUS":
        return tokens[first].type not in _CARRIES_ON
    kinds = (tokens[index].type for index in range(first, len(tokens)))
    return next((kind for kind in kinds if kind in ("OPERATOR", "_END")), None) == "OPERATOR"


def _chained(function: str, parts: list[Any]) -> Expression:
    """a − b as the sum of a and −b, and a / b as the product of a and 1/b, so that long chains stay flat."""
    terms: list[Expression] = parts[:1]
    for index in range(1, len(parts), 2):
        operator, part = parts[index].value, parts[index + 1]
        if operator == "?":
            terms[-1] = call("start", terms[-1].position, terms[-1])
        terms.append(call(operator, part.position, part) if operator in ("-", "/") else part)
    return call(function, terms[0].position, *terms)


_Lines = list[BlockHeader | Relation]


class _Build(Transformer[Token, _Lines]):
    alone = blank = itemgetter(0)
    begin = list

    def no_lines(self, parts: tuple[()]) -> _Lines:
        return []

    def header(self, parts: tuple[_Lines, Token]) -> _Lines:
        lines, token = parts
        kind, name = token.value.split(":", 1)
        lines.append(BlockHeader(kind.strip(), name.strip().strip("\"'"), _at(token)))
        return lines

    def relation(self, parts: tuple[_Lines, Expression, Token, Expression]) -> _Lines:
        lines, left, operator, right = parts
        lines.append(Relation(left, "".join(operator.value.split()), right, _at(operator)))
        return lines

    def extend(self, parts: tuple[list[Expression | Token], Token, Expression]) -> list[Expression | Token]:
        parts[0].extend(parts[1:])
        return parts[0]

    def sum(self, parts: tuple[list[Expression | Token]]) -> Expression:
        return _chained("+", parts[0])

    def product(self, parts: list[Expression | Token]) -> Expression:
        return _chained("*", parts)

    def power(self, parts: tuple[Expression, Token, Expression]) -> Expression:
        return call("^", parts[0].position, parts[0], parts[2])

    def sign(self, parts: tuple[Token, Expression]) -> Expression:
        return call("-", _at(parts[0]), parts[1]) if parts[0].value == "-" else parts[1]

    def call(self, parts: tuple[Token, *tuple[Expression, ...]]) -> Expression:
        return call(parts[0].value, _at(parts[0]), *parts[1:])

    def name(self, parts: tuple[Token]) -> Expression:
        name = "".join(parts[0].split())
        return Expression("name", name, _at(parts[0]), factors=tuple(name.split(":")) if ":" in name else ())

    def number(self, parts: tuple[Token]) -> Expression:
        return Expression("number", parts[0].value, _at(parts[0]))

    def text(self, parts: tuple[Token]) -> Expression:
        return Expression("text", parts[0].value[1:-1], _at(parts[0]))


_ASCII_PARSER = _parser(with_marks=False)


def spell(node: Expression, inside: str = "") -> str:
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


def respelled(text: str, products: Iterable[str]) -> str:
    """Write each of these products as it is given, wherever the text has its factors the other way round."""
    for first, second in (name.split(":") for name in products if name.count(":") == 1):
        turned = rf"(?<![\w.:]){re.escape(second)}[ \t]*:[ \t]*{re.escape(first)}(?![\w.:])"
        text = re.sub(turned, f"{first}:{second}".replace("\\", r"\\"), text)
    return text
