"""Where the arrows and their numbers go. Each in turn takes the emptiest of a few candidate places.

Graphviz would route covariances, variances and labels as more ranks and nodes, which bends every path and takes
minutes on a large model.
"""

import cmath
from collections.abc import Mapping
from dataclasses import dataclass

from reporting.diagram.figure import Arrow, Figure
from reporting.diagram.geometry import Canvas, Curve, Shape

MARGIN = 420 + 420j
SHAPE_COST, LABEL_COST, LINE_COST = 60, 40, 6
DIRECTIONS = [cmath.rect(1, cmath.pi * step / 8) for step in (0, 8, 4, 12, 2, 6, 10, 14, 1, 3, 5, 7, 9, 11, 13, 15)]
ALONG = (0.5, 0.58, 0.42, 0.66, 0.34, 0.74, 0.26, 0.82, 0.18, 0.88, 0.12)


@dataclass(frozen=True)
class Route:
    arrow: Arrow
    curve: Curve
    label: complex
    constant: Shape | None = None
    """The triangle from which an intercept starts."""


def label_half(text: str) -> complex:
    """Half the width and height of a number on an arrow."""
    return complex(2.7 * len(text) + 2, 5.5)


def route_arrows(figure: Figure, shapes: Mapping[str, Shape]) -> list[Route]:
    router = _Router(shapes)
    kinds = ("loading", "regression", "covariance")
    links = [(arrow, router.link(arrow)) for kind in kinds for arrow in figure.arrows if arrow.kind == kind]
    own = [router.variance(arrow) for arrow in figure.arrows if arrow.kind == "variance"]
    own += [router.intercept(arrow) for arrow in figure.arrows if arrow.kind == "intercept"]
    return [*(router.labelled(arrow, curve) for arrow, curve in links), *own]


class _Router:
    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self._shapes = shapes
        xs, ys = [shape.centre.real for shape in shapes.values()], [shape.centre.imag for shape in shapes.values()]
        self._middle = (min(xs) + max(xs)) / 2
        self._canvas = Canvas(complex(min(xs), min(ys)) - MARGIN, complex(max(xs), max(ys)) + MARGIN)
        self._joined: set[frozenset[str]] = set()
        for shape in shapes.values():
            self._canvas.add_shape(shape, SHAPE_COST)

    def link(self, arrow: Arrow) -> Curve:
        """A path is straight unless something is in its way. A covariance always bends."""
        tail, head = self._shapes[arrow.tail], self._shapes[arrow.head]
        if tail is head:
            return self.variance(arrow).curve
        pair, length = frozenset((arrow.tail, arrow.head)), abs(head.centre - tail.centre)
        if arrow.two_headed:
            least = min(1.4 * tail.radius + 14 + 0.27 * length, 300)
            bends, shoulder = [least, 1.35 * least, 1.8 * least], 0.15
        else:
            bends, shoulder = [0.0, 30, 55, 85, 120, 170, 230][pair in self._joined :], 1 / 3
        self._joined.add(pair)
        best, least_cost = None, 0.0
        for bend in (signed for bend in bends for signed in dict.fromkeys((bend, -bend))):
            if best and least_cost <= 4 * abs(bend):
                break
            curve = Curve.between(tail.centre, head.centre, bend, shoulder).outside(tail, head)
            cost = self._canvas.cost_along(curve.shortened(at_start=True)) + 4 * abs(bend)
            if best is None or cost < least_cost:
                best, least_cost = curve, cost
        assert best is not None
        self._canvas.add_curve(best, 1 if arrow.two_headed else LINE_COST)
        return best

    def labelled(self, arrow: Arrow, curve: Curve) -> Route:
        half = label_half(arrow.text)
        costs = {t: self._canvas.cost_within(curve.at(t), half) + 90 * abs(t - 0.5) for t in ALONG}
        return self._taken(Route(arrow, curve, curve.at(min(costs, key=costs.__getitem__))))

    def variance(self, arrow: Arrow) -> Route:
        shape, half = self._shapes[arrow.head], label_half(arrow.text)
        candidates = []
        for direction in self._outwards(shape):
            rim = shape.centre + shape.edge(direction) * direction
            loop = Curve((shape.centre, rim + direction * (34 + 24j), rim + direction * (34 - 24j), shape.centre))
            loop = loop.outside(shape, shape)
            beyond = complex(direction.real * (half.real + 2), direction.imag * (half.imag + 2))
            candidates.append(Route(arrow, loop, loop.at(0.5) + beyond))
        return self._emptiest(candidates)

    def intercept(self, arrow: Arrow) -> Route:
        """Each intercept has a small triangle of its own, since arrows from a single one would cross everything."""
        shape = self._shapes[arrow.head]
        candidates = []
        for direction in self._outwards(shape):
            constant = Shape("triangle", shape.centre + (shape.edge(direction) + 66) * direction, 8)
            rim = shape.centre + shape.edge(direction) * direction
            curve = Curve.between(constant.centre - constant.radius * direction, rim)
            candidates.append(Route(arrow, curve, curve.at(0.4), constant))
        return self._emptiest(candidates)

    def _outwards(self, shape: Shape) -> list[complex]:
        return [-each.conjugate() for each in DIRECTIONS] if shape.centre.real < self._middle else DIRECTIONS

    def _emptiest(self, candidates: list[Route]) -> Route:
        def cost(route: Route) -> int:
            triangle = self._canvas.cost_within(route.constant.centre, 11 + 11j) if route.constant else 0
            line = self._canvas.cost_along(route.curve.shortened(at_start=True))
            return triangle + line + self._canvas.cost_within(route.label, label_half(route.arrow.text))

        best = min(candidates, key=cost)
        self._canvas.add_curve(best.curve, LABEL_COST)
        if best.constant:
            self._canvas.add_shape(best.constant, SHAPE_COST)
        return self._taken(best)

    def _taken(self, route: Route) -> Route:
        if route.arrow.text:
            self._canvas.add_box(route.label, label_half(route.arrow.text), LABEL_COST)
        return route
