"""What a dataset holds, for its custodian alone. It has cells in it, so it must never be logged or sent."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import fedsem_sources as sources
from fedsem_node.setup.config import DatasetConfig


@dataclass(frozen=True, repr=False)
class DatasetProfile:
    source: sources.SourceProfile
    new_columns: tuple[str, ...]
    """Those that are neither in `known_columns` nor in use."""
    gone_columns: tuple[str, ...]


def profile_dataset(dataset: DatasetConfig) -> DatasetProfile:
    key = dataset.key.column if dataset.key else None
    found = sources.profile(dataset.source.resolved(), dataset.columns, key)
    named = [*dataset.known_columns, *(column.local for column in dataset.columns), *([key] if key else [])]
    known = dict.fromkeys(map(sources.plain_name, named))
    apart = sources.told_apart_by_spelling(known)
    spelled = {sources.folded_name(name): name for name in found.columns if name not in known}
    known = dict.fromkeys(
        name if name in apart or name in found.columns else spelled.get(sources.folded_name(name), name)
        for name in known
    )
    # If no name is left, the row of names is missing, and the new ones are somebody's cells.
    is_comparable = dataset.known_columns and known.keys() & found.columns
    new = tuple(name for name in found.columns if name not in known) if is_comparable else ()
    return DatasetProfile(found, new, tuple(name for name in known if name not in found.columns))


def describe_profile(profile: DatasetProfile) -> Iterator[str]:
    yield f"Rows: {profile.source.rows}"
    for variable in profile.source.variables:
        facts = [describe_values(variable), f"{variable.blanks} blank", *describe_doubts(variable)]
        yield f"{variable.name}: {'; '.join(filter(None, facts))}"
    yield from describe_columns(profile)


def describe_columns(profile: DatasetProfile) -> Iterator[str]:
    if profile.source.key_shapes:
        yield f"Keys, with a for a letter and 9 for a digit: {_counted(profile.source.key_shapes)}"
    if profile.new_columns:
        yield f"New columns, not offered: {', '.join(profile.new_columns)}"
    if profile.gone_columns:
        yield f"Columns that are gone: {', '.join(profile.gone_columns)}"


def describe_values(variable: sources.VariableProfile) -> str:
    if variable.levels:
        return _counted(variable.levels)
    return f"from {variable.range[0]:.8g} to {variable.range[1]:.8g}" if variable.range else ""


def describe_doubts(variable: sources.VariableProfile) -> Iterator[str]:
    if variable.unreadable:
        yield f"{variable.unreadable} unreadable"
    for spellings in sources.lookalikes(variable.levels or ()):
        yield f"{' and '.join(f'{label!r:.60}' for label in spellings)} count as different"
    for suspect in variable.suspects:
        code = suspect.code if isinstance(suspect.code, str) else f"{suspect.code:.10g}"
        yield f"{code} ({suspect.cells}) {'looks like' if suspect.is_evident else 'may be'} a missing code"


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{value:.60} ({count})" for value, count in counts.items())
