"""What only a large source meets, brought down to a small one: the spool, pages given back, and work in chunks."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from fedsem_estimation.statistics.preparation import offered
from fedsem_estimation.statistics.rows.mapped import give_back, pass_over
from fedsem_node.disclosure.unit_sets import UnitSet, refined
from fedsem_node.service.dataset import CachedDataset
from fedsem_node.setup.config import DatasetConfig
from fedsem_sources import ColumnDeclaration, Source, load
from tests.party_node.policy.desk import Desk, dataset, normal, take
from tests.protocol.harness import needs_of

CHUNKED = (
    "fedsem_estimation.statistics.chunks",
    "fedsem_node.service.dataset",
    "fedsem_node.disclosure.fingerprints",
    "fedsem_node.disclosure.register",
)


def shrink(monkeypatch):
    monkeypatch.setattr("fedsem_node.service.dataset._SMALL_BYTES", 0)
    for module in ("mapped", "table"):
        monkeypatch.setattr(f"fedsem_estimation.statistics.rows.{module}.WINDOW_BYTES", 100)
    for module in CHUNKED:
        monkeypatch.setattr(f"{module}.INDEX_ROWS", 7)


@pytest.mark.parametrize("rows", [0, 300])
def test_a_spooled_dataset_equals_one_in_memory(tmp_path, monkeypatch, rows):
    pl.DataFrame(normal(rows) | {"id": np.arange(rows)}).write_parquet(file := tmp_path / "data.parquet")
    key = {"column": "id", "namespace": "n"}
    config = DatasetConfig(source={"path": file}, variables={name: {} for name in "abc"}, key=key)
    plain = CachedDataset(tmp_path / "spool", b"salt").provide(config, needs_of(("a",)))
    shrink(monkeypatch)
    spooled = CachedDataset(tmp_path / "spool", b"salt").provide(config, needs_of(("a",)))
    give_back(spooled.keys.digests)
    assert spooled.version == plain.version
    assert np.array_equal(spooled.keys.digests, plain.keys.digests)
    for chosen in (np.arange(rows), np.arange(0, rows, 3), np.arange(rows)[::-1]):
        assert np.array_equal(spooled.table.read("abc", chosen), plain.table.values[chosen])
        assert np.array_equal(spooled.table.sample(list(map(offered, "abc")), chosen), plain.table.values[chosen])
    assert not list((tmp_path / "spool").iterdir())


@pytest.mark.parametrize("parts", [1, 2, 126, 127, 128, 300])
def test_atoms_stay_apart_as_they_outgrow_a_byte(parts):
    labels = np.random.default_rng(parts).integers(-1, parts, (9, 6000))
    atoms = np.zeros(labels.shape[1], np.int8)
    for count, label in enumerate(labels, 1):
        atoms = refined(atoms, [UnitSet.of(np.flatnonzero(label == part)) for part in range(parts)])
        assert np.array_equal(atoms, np.unique(labels[:count].T, axis=0, return_inverse=True)[1])


def test_changes_to_a_users_own_mapped_array_are_never_dropped(tmp_path, monkeypatch):
    shrink(monkeypatch)
    np.zeros(5000).tofile(tmp_path / "values")
    values = np.memmap(tmp_path / "values", float, mode="c")
    values[:] = 1
    give_back(values)
    pass_over(values, len(values))
    assert values.all()


@pytest.mark.parametrize("rows", [2047, 2048, 2049, 5000])
def test_stretches_of_parquet_join_up_across_row_groups(tmp_path, monkeypatch, rows):
    monkeypatch.setattr("fedsem_sources.reader.BATCH_CELLS", 1)
    monkeypatch.setattr("fedsem_sources.parquet._BATCHES_AT_ONCE", 2)
    pl.DataFrame({"a": np.arange(rows)}).write_parquet(file := tmp_path / "data.parquet", row_group_size=700)
    snapshot = load(Source(file), [ColumnDeclaration("a", "a")], spool=tmp_path)
    assert snapshot.table.values[:, 0].tolist() == list(range(rows))


@pytest.mark.parametrize("is_keyed", [True, False])
def test_findings_and_ledger_do_not_depend_on_the_chunks(tmp_path, monkeypatch, is_keyed):
    people = {name: values.round() for name, values in normal(300).items()}  # so that some rows are equal

    def history(path):
        desk, found = Desk(path), []
        for rows in (np.arange(280), np.arange(2, 280)[::-1], np.arange(300)):
            keys = [f"person {row}" for row in rows] if is_keyed else None
            data = dataset(take(people, rows), {"g": [f"g{row % 2}" for row in rows]}, keys)
            found += [[(f.cause, f.count) for f in desk.findings(data, rows=rows)] for rows in (None, range(3, 250))]
        with closing(sqlite3.connect(path)) as db:
            return found, [
                db.execute(f"SELECT {what}").fetchall()
                for what in ("* FROM registers", "overlaps FROM sets", "digest FROM releases")
            ]

    Desk(tmp_path / "whole.db").policy.close()
    for suffix in ("db", "key"):
        shutil.copy(tmp_path / f"whole.{suffix}", tmp_path / f"chunked.{suffix}")
    whole = history(tmp_path / "whole.db")
    shrink(monkeypatch)
    assert any(whole[0])
    assert history(tmp_path / "chunked.db") == whole
