"""The grammar of filters and definitions: a model's arithmetic, with R's comparisons and logic."""

from functools import cache
from typing import cast
from unicodedata import normalize

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken

from fedsem_estimation.limits import MAX_ROW_CHARACTERS, require_at_most
from fedsem_estimation.syntax.expressions import Expression, Position, call

# The precedence is R's, except that %in% binds as a comparison does, so `a + b %in% c(1, 2)` tests the sum.
_GRAMMAR = r"""
?any: all | any OR all -> chain
?all: negation | all AND negation -> chain
?negation: comparison | NOT negation -> prefix
?comparison: sum | sum RELATION sum -> binary | sum IN factor -> member
?sum: product | sum (PLUS | MINUS) product -> chain
?product: factor | product TIMES factor -> chain | product OVER factor -> binary
?factor: atom | atom POWER factor -> binary | (PLUS | MINUS) factor -> prefix
?atom: NAME -> name | NUMBER -> number | TEXT -> text | NAME "(" any ("," any)* ")" -> function | "(" any ")"

NUMBER.2: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?(?![\w.])/
NAME: /`[^`\n]+`|(?![0-9])([\w.]|[^\x00-\xbf\u2000-\u206f\u2190-\u22ff\s])+/
TEXT: /"[^"\n]*"|'[^'\n]*'|“[^”\n]*”|‘[^’\n]*’/
RELATION.2: /[=!<>]=|[<>]/
POWER.2: "^" | "**"
OR: /\|\|?/
AND: /&&?/
NOT: "!"
IN: "%in%"
PLUS: "+"
MINUS: "-" | "−"
TIMES: "*"
OVER: "/"
%ignore /\s+/
"""
_SPELLINGS = {"**": "^", "||": "|", "&&": "&", "−": "-", "/": "divide", "pmin": "min", "pmax": "max"}
_ADVICE = {"=": " Compare with ==.", ":": " Multiply with *.", "and": " Write & for it.", "or": " Write | for it."}
_CONSTANTS = {"TRUE": "1", "FALSE": "0", "NA": "nan"}


def read_expression(text: str) -> Expression:
    require_at_most(len(text), MAX_ROW_CHARACTERS, "characters in a filter or a definition")
    try:
        return cast(Expression, _parser().parse(text))
    except UnexpectedCharacters as error:
        advice = _ADVICE.get(error.char, "")
        place, problem = Position(error.line, error.column), f"unexpected character {error.char!r}.{advice}"
    except UnexpectedToken as error:
        unexpected = f"unexpected {error.token.value!r:.60}.{_ADVICE.get(error.token.value.lower(), '')}"
        place, problem = _at(error.token), "it is incomplete." if error.token.type == "$END" else unexpected
    raise place.error("syntax", problem)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="any", parser="lalr", lexer="basic", transformer=_Build())


def _at(token: Token) -> Position:
    return Position(token.line or 1, token.column or 1)


def _spelled(token: Token) -> str:
    return _SPELLINGS.get(token.value, token.value)


class _Build(Transformer[Token, Expression]):
    def chain(self, parts: tuple[Expression, Token, Expression]) -> Expression:
        """Keep a run of one operator flat, so that a long sum does not count as deep nesting."""
        left, token, right = parts
        function = _spelled(token)
        if function == "-":
            function, right = "+", call("-", right.position, right)
        return call(function, left.position, *left.parts(function), right)

    def binary(self, parts: tuple[Expression, Token, Expression]) -> Expression:
        return call(_spelled(parts[1]), parts[0].position, parts[0], parts[2])

    def member(self, parts: tuple[Expression, Token, Expression]) -> Expression:
        return call("%in%", parts[0].position, parts[0], *parts[2].parts("c"))

    def prefix(self, parts: tuple[Token, Expression]) -> Expression:
        return parts[1] if parts[0] == "+" else call(_spelled(parts[0]), _at(parts[0]), parts[1])

    def function(self, parts: tuple[Token, *tuple[Expression, ...]]) -> Expression:
        return call(_spelled(parts[0]), _at(parts[0]), *parts[1:])

    def name(self, parts: tuple[Token]) -> Expression:
        name, place = parts[0].value, _at(parts[0])
        if name in _CONSTANTS:
            return Expression("number", _CONSTANTS[name], place)
        return Expression("name", name.strip("`"), place)

    def number(self, parts: tuple[Token]) -> Expression:
        return Expression("number", parts[0].value, _at(parts[0]))

    def text(self, parts: tuple[Token]) -> Expression:
        return Expression("text", normalize("NFC", parts[0].value[1:-1].strip()), _at(parts[0]))
