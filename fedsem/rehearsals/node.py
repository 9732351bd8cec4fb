"""A rehearsal's node process: it plays the custodian of one file, then runs as any node does."""

import json
import logging
import os
import queue
import shutil
import sys
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit
from msgspec import structs

import fedsem_sources as sources
from fedsem.api.levels import found_levels
from fedsem.rehearsals.sites import decisions_file
from fedsem_base.errors import DataError
from fedsem_base.heap import reuse_memory
from fedsem_node.disclosure import Hold, Policy
from fedsem_node.faults import sanitized
from fedsem_node.home import NodeHome
from fedsem_node.service.dataset import is_small
from fedsem_node.service.dataset_cache import DatasetCache
from fedsem_node.service.run import run_node
from fedsem_node.setup import membership
from fedsem_node.setup.config import (
    FORMAT,
    LONGEST_LABEL,
    LONGEST_NAME,
    Config,
    Consents,
    DatasetConfig,
    Limits,
    SourceSettings,
    VariableConfig,
)
from fedsem_protocol.crypto.identity import fingerprint
from fedsem_protocol.wire.transport import ANYONE, CatalogColumn

_NO_LIMIT = 10**9


def main(root: Path, name: str) -> None:
    reuse_memory()
    logging.basicConfig()
    orders: queue.Queue[dict[str, Any]] = queue.Queue()
    threading.Thread(target=_listen, args=(orders, root), daemon=True).start()
    try:
        _play(NodeHome(root / "nodes" / name), orders, decisions_file(root, name))
    except Exception as failure:
        error = sanitized(failure)
        _say(error=type(error).__name__, code=error.code, message=error.message)
    threading.Event().wait()  # `_listen` ends the process


def _play(home: NodeHome, orders: queue.Queue[dict[str, Any]], decisions: Path) -> None:
    order = orders.get()
    decisions.touch()
    consents = {name: name != "assisted" or order["linking"] == "assisted" for name in Consents.model_fields}
    preview = sources.preview(SourceSettings(**order["source"]).resolved())
    datasets = {order["dataset"]: _offer_everything(order["source"], preview, order["key"]) | {"consent": consents}}
    config = {"format": FORMAT, "limits": dict.fromkeys(Limits.model_fields, _NO_LIMIT), "datasets": datasets}
    identity = membership.create(home, tomlkit.dumps(config))
    cache = _CacheWithLevels(home)
    offered = cache.current()[0].datasets[order["dataset"]]
    snapshot = cache.holding(order["dataset"]).load(offered)
    problems = {name if name in offered.variables else "": each.message for name, each in snapshot.problems.items()}
    levels, ordinal = found_levels(snapshot.table), [column.name for column in preview if column.is_ordinal]
    _say(fingerprint=fingerprint(identity.public), key=order["key"], problems=problems, levels=levels, ordinal=ordinal)
    federation = orders.get()
    cache.numbers = {column.name for column in preview if column.type != "text" or column.is_ordinal}
    cache.levels = federation["levels"]
    membership.enrol(home, federation["url"], federation["invitation"])
    membership.edit(home, "peers", federation["peers"])
    run_node(home, cache, on_hold=partial(_decide, order["custodians"], decisions), on_connect=_say)


def _decide(answer: Any, decisions: Path, policy: Policy, hold: Hold) -> None:
    """A roster is approved for good and anything else once, so that every job lists the holds that it caused."""
    if answer == "protect" and hold.request.lacks_cost:
        return  # It is told again once the cost is there.
    rules = sorted({finding.rule for finding in hold.request.findings})
    with decisions.open("a") as file:
        file.write(json.dumps(rules) + "\n")
    if set(rules) <= {"new-roster"}:
        policy.decide(hold.id, "approve", for_good=bool(rules))
    else:
        policy.decide(hold.id, answer, note="The rehearsal rejects every finding." if answer == "reject" else "")


class _ReadLevels(DatasetConfig):
    """Its levels were found in the data itself, so the source need not be read again to check them."""

    @property
    def columns(self) -> tuple[sources.ColumnDeclaration, ...]:
        return tuple(replace(column, levels=()) for column in super().columns)


class _FoundVariable(VariableConfig):
    """It may be read both as numbers and as labels, but the catalog says what its values are."""

    holds_numbers: bool

    def listed(self, name: str) -> CatalogColumn:
        kind = "number" if self.holds_numbers else "category" if self.levels else "text"
        return structs.replace(super().listed(name), type=kind)


class _CacheWithLevels(DatasetCache):
    """The levels are known only once every node has read its data."""

    levels: Mapping[str, Sequence[str]] | None = None
    numbers: Collection[str] = ()
    _declared: tuple[Config, str] | None = None

    def current(self) -> tuple[Config, str]:
        config, digest = super().current()
        if self.levels is None:
            return config, digest
        if self._declared is None or self._declared[1] != digest:
            datasets = {name: self._declaring(dataset, self.levels) for name, dataset in config.datasets.items()}
            self._declared = config.model_copy(update={"datasets": datasets}), digest
        return self._declared

    def _declaring(self, dataset: DatasetConfig, levels: Mapping[str, Sequence[str]]) -> DatasetConfig:
        variables = {
            name: _FoundVariable.model_construct(
                None, **dict(variable) | {"levels": tuple(levels.get(name, ())), "holds_numbers": name in self.numbers}
            )
            for name, variable in dataset.variables.items()
        }
        return _ReadLevels.model_construct(None, **dict(dataset) | {"variables": variables})


def _offer_everything(
    settings: dict[str, Any], preview: Sequence[sources.ColumnPreview], key: str | None
) -> dict[str, Any]:
    source = SourceSettings(**settings).resolved()
    columns = {column.name: column for column in preview if len(column.name) <= LONGEST_NAME}
    settings = {"guess_missing": True, "settle_seconds": 0} | settings  # as a pooled fit reads it
    dataset: dict[str, Any] = {"source": settings, "researchers": [ANYONE]}
    if key is not None:
        key = sources.plain_name(key)
        if not columns.pop(key, None):
            folded = {name.casefold(): name for name in columns}
            near = get_close_matches(key.casefold(), folded, n=1)
            advice = f"Did you mean {folded[near[0]]}?" if near else "For a file without one, give None (or --key -)."
            raise DataError("unknown-variable", f"{source} has no key column {key}. {advice}")
        dataset["key"] = {"column": key, "namespace": key}
    if not columns:
        raise DataError("empty-source", f"{source} has no columns to offer.")
    return dataset | {"variables": {name: _variable(column, is_small(source)) for name, column in columns.items()}}


def _variable(column: sources.ColumnPreview, in_small_source: bool) -> dict[str, Any]:
    """Any number can be a group or cluster. In a large source, it gets its labels only when a job groups by it."""
    label = column.label[:LONGEST_LABEL]
    if column.type == "number" or (column.type == "category" and not in_small_source):
        return {"label": label, "shareable": True, "namespace": column.name}
    return {"label": label, "type": "category", "shareable": True, "namespace": column.name}


def _listen(orders: queue.Queue[dict[str, Any]], root: Path) -> None:
    for line in sys.stdin:
        orders.put(json.loads(line))
    shutil.rmtree(root, ignore_errors=True)  # the parent has died, and cannot
    os._exit(0)


def _say(**message: object) -> None:
    print(json.dumps(message), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
