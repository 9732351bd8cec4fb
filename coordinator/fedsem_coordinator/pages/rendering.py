"""The templates, and what they may call."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment

from fedsem_coordinator.jobs.request import model_text
from fedsem_coordinator.pages.assets import asset_url
from fedsem_coordinator.pages.controls import study_options
from fedsem_coordinator.pages.labels import options_in_a_line, options_in_words
from fedsem_reporting import diagram, html
from fedsem_reporting.templating import templates
from fedsem_reporting.wording import counted, printable, written


def render(template: str, /, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def _link(path: str, **query: object) -> str:
    return f"{path}?{urlencode({name: value for name, value in query.items() if value}, doseq=True)}".removesuffix("?")


def _correlated(correlations: Sequence[Sequence[float | None]]) -> list[int]:
    """List the places of the variables that have correlations. A category of words has none."""
    return [place for place, row in enumerate(correlations) if row[place] is not None]


def _moment(timestamp: str) -> str:
    return printable(timestamp[:19].replace("T", " "))


def _details(detail: Mapping[str, Any]) -> str:
    return printable(", ".join(f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in detail.items()))


@cache
def _environment() -> Environment:
    environment = templates("fedsem_coordinator.pages")
    environment.globals.update(
        asset_url=asset_url, html=html, link=_link, model_text=model_text, study_options=study_options
    )
    environment.globals.update(options_in_words=options_in_words, options_in_a_line=options_in_a_line)
    environment.globals.update(parts=diagram.parts, correlated=_correlated)
    environment.filters.update(counted=counted, written=written, moment=_moment, details=_details)
    return environment
