"""One configured dataset: loaded once, loaded again when its source changes, and handed to jobs."""

import hmac
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

import fedsem_sources as sources
from fedsem_base.errors import DataError
from fedsem_estimation.statistics.chunks import INDEX_ROWS, slices
from fedsem_estimation.statistics.needs import DataNeeds
from fedsem_estimation.statistics.rows.mapped import map_file
from fedsem_node.setup.config import DatasetConfig, Key
from fedsem_protocol.crypto.pseudonyms import Digests, as_bytes, hash_keys
from fedsem_protocol.node.custody import Dataset, Keys

_SMALL_BYTES = 2**24
_KEY_REFUSALS = {"duplicate-key": "duplicate-keys", "blank-key": "blank-keys"}


@dataclass(frozen=True, repr=False)
class _Loaded:
    recipe: object
    """All that decides the snapshot: the source, its stamp, the columns and the key."""
    snapshot: sources.Snapshot
    keys: Keys | None


class CachedDataset:
    """Safe to share between threads. A job keeps the `Dataset` that it was given, whatever is loaded later."""

    def __init__(self, spool: Path, salt: bytes) -> None:
        self._spool = spool
        self._salt = salt
        self._lock = threading.Lock()
        self._loaded: _Loaded | None = None

    def load(self, config: DatasetConfig) -> sources.Snapshot:
        with self._lock:
            return self._refresh(config).snapshot

    def provide(self, config: DatasetConfig, needs: DataNeeds) -> Dataset:
        """Raises one of `fedsem_protocol.wire.refusals.REFUSALS`, with a message for the custodian."""
        with self._lock:
            try:
                loaded = self._refresh(config)
            except DataError as error:
                raise DataError("unreadable-data", error.message) from None
        if config.key and (problem := loaded.snapshot.problems.get(config.key.column)):
            raise DataError(_KEY_REFUSALS.get(problem.code, "unreadable-data"), problem.message)
        numbers, labels = set(needs.read_as("name")), set(needs.read_as("label", "either"))
        for name in filter(config.variables.__contains__, needs.inputs):
            if name in numbers or config.variables[name].type == "number":
                _require_number(loaded.snapshot, name, config)
            if name in labels and config.variables[name].type != "number":
                _require_label(loaded.snapshot, name)
        if records := loaded.snapshot.records:
            records.require_single(needs.inputs)
        version = hmac.digest(self._salt, loaded.snapshot.version.encode(), "sha256")[:16].hex()
        return Dataset(loaded.snapshot.table, version, loaded.keys)

    def _refresh(self, config: DatasetConfig) -> _Loaded:
        source, key = config.source.resolved(), config.key
        columns = config.columns
        recipe = source, sources.stamp(source), columns, key
        if not self._loaded or self._loaded.recipe != recipe:
            self._loaded = None  # or two versions would be in memory at once
            spool = spool_for(source, self._spool)
            snapshot = sources.load(source, columns, key.column if key else None, spool)
            self._loaded = _Loaded(recipe, snapshot.without_keys(), _hashed(snapshot, key, spool) if key else None)
        return self._loaded


def is_small(source: sources.Source) -> bool:
    return source.path is not None and source.path.is_file() and source.path.stat().st_size < _SMALL_BYTES


def spool_for(source: sources.Source, spool: Path) -> Path | None:
    return None if is_small(source) else spool


def _hashed(snapshot: sources.Snapshot, key: Key, spool: Path | None) -> Keys | None:
    if key.column in snapshot.problems or snapshot.keys is None:
        return None
    written = None if snapshot.written_keys is None else _digests(key.namespace, snapshot.written_keys, spool)
    return Keys(key.shared_name, key.namespace, _digests(key.namespace, snapshot.keys, spool), written)


def _digests(namespace: str, keys: pl.Series, spool: Path | None) -> Digests:
    if spool is None or not len(keys):
        return hash_keys(namespace, keys)
    with tempfile.TemporaryFile(dir=spool) as file:
        for place in slices(len(keys), INDEX_ROWS):
            file.write(as_bytes(hash_keys(namespace, keys[place])))
        file.flush()
        return map_file(file.fileno(), (len(keys), 2), np.uint64)


def _require_number(snapshot: sources.Snapshot, name: str, config: DatasetConfig) -> None:
    try:
        snapshot.require(numbers=[name])
    except DataError as error:
        labels = snapshot.table.labels.get(name)
        is_words = labels and (config.variables[name].type == "text" or not any(map(str.isdigit, labels.names)))
        raise DataError("not-numeric" if is_words else "bad-column", error.message, name) from None


def _require_label(snapshot: sources.Snapshot, name: str) -> None:
    try:
        snapshot.require(labels=[name])
    except DataError as error:
        raise DataError("bad-column", error.message, name) from None
