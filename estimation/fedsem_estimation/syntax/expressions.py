"""Arithmetic expressions: their trees, values and gradients. Only the functions listed here can be called."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from fedsem_base.errors import ModelError
from fedsem_estimation.arrays import Floats
from fedsem_estimation.limits import MAX_NESTING, require_at_most
from fedsem_estimation.syntax.row_functions import ROW_FUNCTIONS

Number = Floats | float


class Position(Struct, frozen=True, order=True):
    line: int
    column: int

    def error(self, code: str, message: str) -> ModelError:
        return ModelError(code, f"{self}: {message}")

    def __str__(self) -> str:
        return f"Line {self.line}, column {self.column}"


class Expression(Struct, frozen=True):
    """A `number`, `name` or quoted `text`, or a `call` of an operator or function on `arguments`.

    In a filter or definition, a column that is read as text is a `label`, and one that may be of any type is `either`.
    """

    kind: str
    text: str
    position: Position
    arguments: tuple["Expression", ...] = ()
    depth: int = 0
    factors: tuple[str, ...] = ()
    """A name written `a:b` is the product of these."""

    def parts(self, function: str) -> tuple["Expression", ...]:
        """The arguments if this is a call of the function, and otherwise the node alone."""
        return self.arguments if self.text == function and self.kind == "call" else (self,)

    def walk(self) -> Iterator["Expression"]:
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    @property
    def names(self) -> set[str]:
        if not self.arguments:
            return {self.text} if self.kind in ("name", "label", "either") else set()
        return {name for argument in self.arguments for name in argument.names}


def call(function: str, position: Position, *arguments: Expression) -> Expression:
    depth = 1 + max(argument.depth for argument in arguments)
    require_at_most(depth, MAX_NESTING, "levels of nesting in an expression")
    return Expression("call", function, position, arguments, depth)


class Dual(NamedTuple):
    """A value and its gradient. The value may be an array of draws, if the gradient is 0."""

    value: Number
    gradient: Number = 0.0


def _special(name: str) -> Callable[[Any], Any]:
    """SciPy is imported only if the function is called, since it would add a fifth to the start of every node."""
    return lambda x: getattr(import_module("scipy.special"), name)(x)


def _density(x: Number) -> Number:
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


# Each function, and its derivative from the argument x and the value y.
_UNARY: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    "-": (np.negative, lambda x, y: -1.0),
    "/": (np.reciprocal, lambda x, y: -y * y),
    "abs": (np.abs, lambda x, y: np.sign(x)),
    "sqrt": (np.sqrt, lambda x, y: 0.5 / y),
    "exp": (np.exp, lambda x, y: y),
    "log": (np.log, lambda x, y: 1 / x),
    "log2": (np.log2, lambda x, y: 1 / (x * np.log(2))),
    "log10": (np.log10, lambda x, y: 1 / (x * np.log(10))),
    "sin": (np.sin, lambda x, y: np.cos(x)),
    "cos": (np.cos, lambda x, y: -np.sin(x)),
    "tan": (np.tan, lambda x, y: 1 + y * y),
    "atan": (np.arctan, lambda x, y: 1 / (1 + x * x)),
    "tanh": (np.tanh, lambda x, y: 1 - y * y),
    "atanh": (np.arctanh, lambda x, y: 1 / (1 - x * x)),
    "pnorm": (_special("ndtr"), lambda x, y: _density(x)),
    "qnorm": (_special("ndtri"), lambda x, y: 1 / _density(y)),
    "plogis": (_special("expit"), lambda x, y: y * (1 - y)),
    "qlogis": (_special("logit"), lambda x, y: 1 / (x * (1 - x))),
}


def _add(a: Dual, b: Dual) -> Dual:
    return Dual(a.value + b.value, a.gradient + b.gradient)


def _multiply(a: Dual, b: Dual) -> Dual:
    return Dual(a.value * b.value, _chain(b.value, a.gradient) + _chain(a.value, b.gradient))


def _power(a: Dual, b: Dual) -> Dual:
    value = np.power(a.value, b.value)
    along_base = _chain(b.value * np.power(a.value, b.value - 1), a.gradient)
    return Dual(value, along_base + _chain(value * np.log(a.value), b.gradient))


def _least(a: Dual, b: Dual) -> Dual:
    return Dual(np.minimum(a.value, b.value), a.gradient if np.all(a.value <= b.value) else b.gradient)


def _greatest(a: Dual, b: Dual) -> Dual:
    return Dual(np.maximum(a.value, b.value), a.gradient if np.all(a.value >= b.value) else b.gradient)


def _chain(derivative: Number, gradient: Number) -> Number:
    """Apply the chain rule. A constant stays constant even where the derivative is undefined."""
    return derivative * gradient if np.any(gradient) else 0.0


_FOLDED = {"+": _add, "*": _multiply, "^": _power, "sum": _add, "prod": _multiply, "min": _least, "max": _greatest}


def validate(expression: Expression, also: Iterable[str] = ()) -> None:
    """Refuse whatever a model may not compute. `also` names further functions that the error offers."""
    for node in expression.walk():
        if node.kind == "text":
            raise node.position.error("syntax", "quoted text cannot be part of an expression.")
        if node.kind != "call" or node.text in _FOLDED:
            continue
        if node.text not in _UNARY:
            known = ", ".join(name for name in sorted([*_UNARY, *_FOLDED, *also]) if name[0].isalpha())
            raise node.position.error("unknown-function", f"unknown function {node.text}(). Use one of {known}.")
        if len(node.arguments) != 1:
            raise node.position.error("syntax", f"{node.text}() takes one argument.")


def evaluate(expression: Expression, known: Mapping[str, Dual] | Callable[[Expression], Dual]) -> Dual:
    """`known` gives each name's value. The result is NaN where the expression is undefined."""
    with np.errstate(all="ignore"):
        return _evaluate(expression, known if callable(known) else lambda node: known[node.text])


def _evaluate(node: Expression, leaf: Callable[[Expression], Dual]) -> Dual:
    if node.kind == "number":
        return Dual(np.float64(node.text))
    if node.kind != "call":
        return leaf(node)
    arguments = [_evaluate(argument, leaf) for argument in node.arguments]
    if node.text in ROW_FUNCTIONS:
        return Dual(ROW_FUNCTIONS[node.text].compute(*(argument.value for argument in arguments)))
    if node.text in _FOLDED:
        return reduce(_FOLDED[node.text], arguments)
    function, derivative = _UNARY[node.text]
    value = function(arguments[0].value)
    return Dual(value, _chain(derivative(arguments[0].value, value), arguments[0].gradient))
