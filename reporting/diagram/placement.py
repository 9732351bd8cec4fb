"""Where the variables go: Graphviz's dot ranks them from left to right along the one-headed arrows."""

from itertools import pairwise

from pygraphviz import AGraph

from reporting.diagram.figure import Figure, Variable
from reporting.diagram.geometry import Shape

LETTER = 6.2
"""The usual width of a letter of a name, in points."""
MANY_PATHS = 60


def place_variables(figure: Figure) -> dict[str, Shape]:
    radii = _radii(figure)
    number = {variable.name: index for index, variable in enumerate(figure.variables)}
    has_means = any(arrow.kind == "intercept" for arrow in figure.arrows)
    indicators = _indicators(figure)
    graph = AGraph(directed=True, rankdir="LR", splines="none", nodesep=0.2, ranksep=1.6, nslimit=4, mclimit=0.5)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    for name, radius in radii.items():
        room = (14 if has_means else 0) if name in indicators else 56
        graph.add_node(number[name], width=radius / 36, height=(2 * radius + room) / 72)
    links = _links(figure)
    for tail, head, weight in links:
        graph.add_edge(number[tail], number[head], weight=weight)
    if sum(arrow.kind == "regression" for arrow in figure.arrows) > MANY_PATHS:
        graph.tred()  # dot is slow on many arrows that skip ranks, and the ranks are the same without them
    _keep_order(graph, [number[name] for name in number if name in indicators])
    graph.layout("dot")
    return {
        variable.name: Shape(
            "circle" if variable.latent else "square",
            complex(*map(float, graph.get_node(number[variable.name]).attr["pos"].split(","))),
            radii[variable.name],
        )
        for variable in figure.variables
    }


def _indicators(figure: Figure) -> set[str]:
    """The observed variables that measure a factor and cause nothing."""
    measures = {arrow.head for arrow in figure.arrows if arrow.kind == "loading"}
    causes = {arrow.tail for arrow in figure.arrows if arrow.kind in ("loading", "regression")}
    return measures - causes


def _radii(figure: Figure) -> dict[str, float]:
    """Variables of one role share the size that the longest of their names needs."""
    indicators = _indicators(figure)

    def role(variable: Variable) -> tuple[bool, bool]:
        return variable.latent, variable.name in indicators

    needed: dict[tuple[bool, bool], float] = {}
    for variable in figure.variables:
        half = max(LETTER * max(map(len, variable.lines)), 13 * len(variable.lines)) / 2
        radius = max(half + 8, 29) if variable.latent else max(half + 4, 19)
        needed[role(variable)] = max(radius, needed.get(role(variable), 0))
    return {variable.name: needed[role(variable)] for variable in figure.variables}


def _links(figure: Figure) -> list[tuple[str, str, int]]:
    """Left, right and pull. As in textbooks, the indicators of an exogenous factor are on its outer side."""
    paths = [arrow for arrow in figure.arrows if arrow.kind in ("loading", "regression") and arrow.tail != arrow.head]
    exogenous = {arrow.tail for arrow in paths if arrow.kind == "regression"} - {arrow.head for arrow in paths}
    outer = _indicators(figure) - {arrow.head for arrow in paths if arrow.tail not in exogenous}
    return [
        (arrow.head, arrow.tail, 4)
        if arrow.head in outer
        else (arrow.tail, arrow.head, 4 if arrow.kind == "loading" else 2)
        for arrow in paths
    ]


def _keep_order(graph: AGraph, indicators: list[int]) -> None:
    """Indicators of the same factors stand in the order of the model text."""
    families: dict[frozenset[str], list[int]] = {}
    for indicator in indicators:
        families.setdefault(frozenset(graph.neighbors(indicator)), []).append(indicator)
    for family in families.values():
        graph.add_subgraph(family, rank="same")
        graph.add_edges_from(pairwise(family), weight=0)
