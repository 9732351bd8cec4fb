"""Words that tell jobs apart: a name if there is one, and else how the model differs from a like one before it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from fedsem_coordinator.jobs.request import JobRequest
from fedsem_coordinator.pages.controls import controls, entries_of
from fedsem_estimation.options import Options

_READ = 20_000
"""Only so many characters of a model are read, to keep a page of jobs quick."""


@dataclass(frozen=True)
class Label:
    name: str
    like: str
    """This is the id of the job whose model is changed. If it is empty, `added` is the whole model."""
    added: list[str]
    dropped: list[str]
    options: str

    @property
    def short(self) -> str:
        text = self.name or "; ".join(self.added) or "; ".join(f"no {each}" for each in self.dropped)
        text = text or self.options
        return text if len(text) <= 40 else f"{text[:39]}…"


def labels(requests: Mapping[str, JobRequest], usual: Options | None = None) -> dict[str, Label]:
    """Label jobs that are given from the oldest to the newest. Options that are as `usual` go unsaid."""
    found: dict[str, Label] = {}
    earlier: dict[str, dict[str, str]] = {}
    for id, request in requests.items():
        own = _statements(request)
        shared = {
            other: len(own.keys() & theirs.keys()) / len(own | theirs) for other, theirs in earlier.items() if own
        }
        like = max(shared, key=shared.__getitem__, default="")
        like = like if like and shared[like] >= 1 / 3 else ""
        theirs = earlier.get(like, {})
        added, dropped = (
            [one[key] for key in one if key not in other] for one, other in ((own, theirs), (theirs, own))
        )
        found[id] = Label(_name(request), like, added, dropped, options_in_a_line(request.options, usual))
        earlier[id] = own
    return found


def _name(request: JobRequest) -> str:
    return request.name or ("" if isinstance(request.model, str) else ", ".join(request.model))


def options_in_words(options: Options) -> dict[str, str]:
    """Map the label of each option that is not at its default to its value. A switch's value is empty."""
    return {
        control.label: "" if control.kind == "switch" else "; ".join(entries)
        for name, entries in entries_of(options).items()
        if getattr(options, name) != (control := controls()[name]).default
    }


def options_in_a_line(options: Options, usual: Options | None = None) -> str:
    own, theirs = options_in_words(options), options_in_words(usual) if usual else {}
    said = [f"{label}: {text}" if text else label for label, text in own.items() if theirs.get(label) != text]
    return " · ".join(said + [f"{label}: the default" for label in theirs if label not in own])


def _statements(request: JobRequest) -> dict[str, str]:
    """Map each line of the models, without its spaces and its comment, to how it is written."""
    parts = re.split(r"[;\n]", re.sub(r"#.*", "", request.text[:_READ]))
    return {"".join(words): " ".join(words) for part in parts if (words := part.split())}
