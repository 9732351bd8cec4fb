"""Results as HTML: fragments for notebooks and the coordinator's pages, and a self-contained report.

Fragments have no script and no inline style. They need `stylesheet()`, whose rules all apply inside `.fedsem`.
"""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from estimation.errors import UnsupportedError
from estimation.result import Check, Comparison, Result, ResultSet
from reporting import diagram, estimates, methods, overview, tables
from reporting.diagram.figure import Holders
from reporting.wording import printable


def stylesheet() -> str:
    return _environment().get_template("fragments.css").render()


def result_fragment(result: Result, *, diagrams: bool = True) -> Markup:
    """Warnings, fit, diagrams, every table, methods and provenance. Its headings start at h2."""
    return _fragment("result", result, diagrams)


def set_fragment(results: ResultSet, *, diagrams: bool = True) -> Markup:
    return _fragment("result_set", results, diagrams)


def comparison_fragment(comparison: Comparison) -> Markup:
    return _fragment("comparison", comparison)


def check_fragment(check: Check, *, diagrams: bool = True, holders: Holders | None = None) -> Markup:
    return _fragment("check", check, diagrams, holders)


def table_fragment(table: tables.Table) -> Markup:
    return _fragment("table", table)


def diagram_fragment(source: Result | Check, *, standardized: bool = False, holders: Holders | None = None) -> Markup:
    """An inline SVG for each group or level, or a note in place of one that is too large to draw."""
    return _fragment("diagrams", source, standardized, holders)


def report(result: Result) -> str:
    return document(result_fragment(result))


def set_report(results: ResultSet) -> str:
    return document(set_fragment(results))


def document(fragment: Markup) -> str:
    """One file, which fetches nothing and runs nothing."""
    return _environment().get_template("report.html").render(fragment=fragment)


def _fragment(macro: str, *arguments: Any) -> Markup:
    macros = _environment().get_template("fragments.html").module
    return Markup('<div class="fedsem">{}</div>').format(getattr(macros, macro)(*arguments))


def _svg(source: Result | Check, part: str, standardized: bool, holders: Holders | None) -> Markup | str:
    try:
        svg = diagram.draw(source, standardized=standardized, part=part, holders=holders).decode()
    except UnsupportedError as error:
        return error.message
    return Markup(svg[svg.index("<svg") :])


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        estimates=estimates, methods=methods, overview=overview, tables=tables, parts=diagram.parts, svg=_svg
    )
    environment.filters["printable"] = printable
    return environment
