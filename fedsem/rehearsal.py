"""A whole federation on this machine: a real coordinator, and one real node process for each file."""

import os
import re
import tempfile
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from estimation.errors import DataError
from fedsem.client import Client
from fedsem.connection import Connection
from fedsem.rehearsal_child import Child
from fedsem.results import Result, ResultSet
from protocol.identity import COORDINATOR
from protocol.refusals import ASK_CUSTODIAN

if TYPE_CHECKING:
    from party_node.sources import Frame, Source

Data: TypeAlias = "str | os.PathLike[str] | Source | Frame"
Keys: TypeAlias = str | Sequence[str | None] | None

DATASET = "data"
RESEARCHER = "researcher"

_LONGEST_STEM = 56
_PATIENCE_SECONDS = 10


class RehearsalClient(Client):
    def __init__(self, url: str, token: str, admin_token: str, problems: Mapping[str, Mapping[str, str]]) -> None:
        """`problems` has what each node found wrong, by column; that of the key is under the empty name."""
        super().__init__(url, token, [f"{node}/{DATASET}" for node in problems], patience=_PATIENCE_SECONDS)
        self.admin_token = admin_token
        self._problems = problems

    def result(self, job: str, **waiting: Any) -> Result | ResultSet:
        """There is no custodian to ask about bad data, so the error says what they would be told."""
        try:
            return super().result(job, **waiting)
        except DataError as error:
            found = [f"At {node}: {p[error.subject]}" for node, p in self._problems.items() if error.subject in p]
            if error.code not in ("bad-column", "duplicate-keys", "blank-keys") or not found:
                raise
            message = " ".join([error.message.removesuffix(ASK_CUSTODIAN).strip(), *found])
            raise DataError(error.code, message, error.subject) from None


@contextmanager
def rehearsal(files: Sequence[Data], key: Keys = None, *, port: int = 0) -> Iterator[RehearsalClient]:
    """Yield a client whose jobs use every file, as the dataset `STEM/data`. A file may also be a frame or a `Source`.

    `key` names the column that links rows: one name, or a name or None for each file. The rehearsal plays the
    custodians too: it offers every column, gives every consent and approves every hold.
    """
    keys = _key_of_each(files, key)
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedsem-", ignore_cleanup_errors=True)))
        serve = ["coordinator", "serve", "--dir", str(root / COORDINATOR), "--port", str(port), "--init", "--until-eof"]
        coordinator = stack.enter_context(closing(Child(COORDINATOR, ["fedsem", *serve], root)))
        nodes = {
            name: stack.enter_context(closing(Child(name, ["fedsem.rehearsal_node", str(root), name], root)))
            for name in _node_names(files)
        }
        for node, file, column in zip(nodes.values(), files, keys, strict=True):
            source = _source_settings(file, root / f"{node.name}.parquet")
            node.tell({"dataset": DATASET, "source": source, "key": column})
        reports = {name: node.hear() for name, node in nodes.items()}
        fingerprints = {name: report["fingerprint"] for name, report in reports.items()}
        address = coordinator.hear()
        token = _admit(address["url"], address["admin_token"], nodes, fingerprints)
        problems = {name: report["problems"] for name, report in reports.items()}
        yield stack.enter_context(RehearsalClient(address["url"], token, address["admin_token"], problems))


def _admit(url: str, admin_token: str, nodes: dict[str, Child], fingerprints: dict[str, str]) -> str:
    """Play the admin, until every node is connected. Returns the researcher's token."""
    with closing(Connection(url, admin_token, None, _PATIENCE_SECONDS)) as admin:
        for name, node in nodes.items():
            invitation = admin.call("POST", "/v1/admin/invitations", {"node": name})["invitation"]
            peers = {peer: fingerprint for peer, fingerprint in fingerprints.items() if peer != name}
            node.tell({"url": url, "invitation": invitation, "peers": peers})
        account = {"name": RESEARCHER, "role": "researcher", "datasets": ["*"]}
        token = admin.call("POST", "/v1/admin/tokens", account)["token"]
    for node in nodes.values():
        node.hear()
    return token


def _key_of_each(files: Sequence[Data], key: Keys) -> Sequence[str | None]:
    if isinstance(files, str) or not isinstance(files, Sequence) or not files:
        raise DataError("no-files", "A rehearsal needs a list of files or frames, one for each node.")
    keys = key if isinstance(key, Sequence) and not isinstance(key, str) else [key] * len(files)
    if len(keys) != len(files) or not all(name is None or (isinstance(name, str) and name) for name in keys):
        raise DataError("bad-key", f"`key` is one column's name, or a name or None for each of the {len(files)} files.")
    return keys


def _node_names(files: Sequence[Data]) -> list[str]:
    """Valid, and different even where the file system ignores case."""
    names: list[str] = []
    for number, file in enumerate(files, 1):
        stem = Path(file).stem if isinstance(file, str | os.PathLike) else ""
        letters = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()
        name = base = re.sub(r"[^A-Za-z0-9_.-]+", "-", letters)[:_LONGEST_STEM].strip("_.-") or f"node{number}"
        repeat = 1
        while name.lower() in (COORDINATOR, *map(str.lower, names)):
            repeat += 1
            name = f"{base}-{repeat}"
        names.append(name)
    return names


def _source_settings(file: Data, scratch: Path) -> dict[str, Any]:
    if isinstance(file, str | os.PathLike):
        return {"path": str(Path(file).expanduser().absolute())}
    from party_node.sources import Source

    if isinstance(file, Source):
        settings = asdict(file) | {"path": file.path and str(Path(file.path).absolute())}
        return {name: value for name, value in settings.items() if value is not None}
    _write_frame(file, scratch)
    return {"path": str(scratch)}


def _write_frame(frame: "Frame", path: Path) -> None:
    """By way of the reader that a pooled fit uses, so that both see the same cells."""
    import polars as pl

    from party_node.sources.formats import read
    from party_node.sources.reader import Reader

    def write(reader: Reader) -> None:
        positions = {name: place for place, name in enumerate(reader.names) if name and reader.names.count(name) == 1}
        batches = reader.batches(list(positions.values()))
        parts = [pl.DataFrame(dict(zip(positions, batch.columns, strict=True))) for batch in batches]
        pl.concat(parts or [pl.DataFrame(schema=dict.fromkeys(positions, pl.Float64))]).write_parquet(path)

    if not hasattr(frame, "columns"):
        raise DataError("unknown-format", f"Data is a path, or a pandas or polars frame; not {type(frame).__name__}.")
    read(frame, write)
