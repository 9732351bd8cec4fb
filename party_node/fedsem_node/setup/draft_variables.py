"""A draft's line for each column, with the missing codes and the levels that were found in it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tomlkit

import fedsem_sources as sources
from fedsem_estimation.statistics.labels import number_label
from fedsem_node.setup.config import LONGEST_LABEL, LONGEST_NAME

_MOST_LEVELS = 12
_RAREST_LEVEL = 10
"""Levels are shown to researchers, and one that fewer people have could point to a person."""


def variable_lines(columns: Sequence[sources.ColumnPreview], found: sources.SourceProfile) -> Iterator[str]:
    taken = {column.name for column in columns}
    profiles = {variable.name: variable for variable in found.variables}
    for column in columns:
        name = _model_name(column.name)
        while name != column.name and name in taken:
            name += "_"
        taken.add(name)
        kind = "text" if column.type == "text" else "number"
        renaming = {"column": column.name} if name != column.name else {}
        values = _values(profiles[column.name], kind) if column.name in profiles else {}
        label = " ".join(column.label.split())[:LONGEST_LABEL]
        yield "# " + setting(name, renaming | {"type": kind, "label": label} | values)


def setting(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{tomlkit.key(name).as_string()} = {{ {', '.join(setting(*item) for item in value.items())} }}"
    return tomlkit.dumps({name: value}).strip()


def _values(profile: sources.VariableProfile, kind: str) -> dict[str, list[Any]]:
    """No range is drafted, as its ends would be two people's values. Nor are levels that may hide a missing code."""
    missing = [suspect.code for suspect in profile.suspects if suspect.is_evident]
    coded = {code if isinstance(code, str) else number_label(code) for code in missing}
    counts = {level: count for level, count in (profile.levels or {}).items() if level not in coded}
    is_safe = 1 < len(counts) <= _MOST_LEVELS and min(counts.values()) >= _RAREST_LEVEL
    is_sure = len(missing) == len(profile.suspects) and all(len(level) <= LONGEST_NAME for level in counts)
    levels = [level if kind == "text" else float(level) for level in counts] if is_safe and is_sure else []
    drafted: dict[str, Sequence[str | float]] = {"missing": missing, "levels": levels}
    return {name: list(map(_tidy, values)) for name, values in drafted.items() if values}


def _tidy(value: str | float) -> str | float:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _model_name(column: str) -> str:
    """A name that can be written in a model."""
    name = re.sub(r"[^\w.]+", "_", column)
    return f"v{name}" if name[0].isdigit() else name
