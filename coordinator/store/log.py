"""The audit log's rows: writing them, and reading a selection."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from coordinator.store.schema import log
from protocol.audit import Entry, timestamp

_BATCH = 5000
_INSERT = log.insert()


@dataclass(frozen=True)
class Selection:
    job: str | None = None
    node: str | None = None
    """As sender or receiver."""
    researcher: str | None = None
    kind: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def append(connection: sa.Connection, entries: Sequence[Entry]) -> None:
    rows = [msgspec.structs.asdict(entry) | {"detail": msgspec.json.encode(entry.detail).decode()} for entry in entries]
    connection.execute(_INSERT, rows)


def last_entry(connection: sa.Connection) -> Entry | None:
    return next(iter(page(connection, Selection(), None, 1, newest_first=True)), None)


def entries(connection: sa.Connection, selection: Selection) -> Iterator[Entry]:
    after = None
    while batch := page(connection, selection, after, _BATCH):
        yield from batch
        after = batch[-1].index


def page(
    connection: sa.Connection, selection: Selection, after: int | None, limit: int, newest_first: bool = False
) -> list[Entry]:
    """The entries that follow the one numbered `after`, in the order asked for."""
    index = log.c["index"]
    order = index.desc() if newest_first else index.asc()
    within = _period(connection, selection)
    if after is not None:
        within.append(index < after if newest_first else index > after)
    found: dict[int, Entry] = {}
    # A node as sender and as receiver are two ordered scans, where OR would sort all the node's entries.
    for party in ("sender", "receiver") if selection.node else (None,):
        query = sa.select(log).where(*within, *_matches(selection, party)).order_by(order).limit(limit)
        found |= {entry.index: entry for entry in map(_entry, connection.execute(query))}
    return [found[number] for number in sorted(found, reverse=newest_first)[:limit]]


def _matches(selection: Selection, party: str | None) -> list[sa.ColumnElement[bool]]:
    """Only the first, and narrowest, is left bare, because SQLite would pick among the indexes blindly."""
    wanted = {"job": selection.job, "kind": selection.kind, "researcher": selection.researcher, party: selection.node}
    pairs = [(log.c[name], value) for name, value in wanted.items() if name and value]
    return [(column + "" if place else column) == value for place, (column, value) in enumerate(pairs)]


def _period(connection: sa.Connection, selection: Selection) -> list[sa.ColumnElement[bool]]:
    """The period as a range of entries too, which every index can use."""

    def limits(time: sa.ColumnElement[str]) -> list[sa.ColumnElement[bool]]:
        since = [time >= timestamp(selection.since)] if selection.since else []
        return since + ([time < timestamp(selection.until)] if selection.until else [])

    if not (selection.since or selection.until):
        return []
    index = log.c["index"]
    first, last = connection.execute(
        sa.select(sa.func.min(index + 0), sa.func.max(index + 0)).where(*limits(log.c.time))
    ).one()
    return [sa.false()] if first is None else [index.between(first, last), *limits(log.c.time + "")]


def _entry(row: Sequence[Any]) -> Entry:
    try:
        detail = {} if row[12] == "{}" else msgspec.json.decode(row[12], type=dict)
    except (msgspec.DecodeError, TypeError):
        detail = {"unreadable": True}  # verification names it as changed
    return Entry(*row[:12], detail, *row[13:])  # type: ignore[call-arg]
