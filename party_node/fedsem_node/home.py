"""The folder in which a node keeps its configuration and its state."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from fedsem_base.errors import ConfigError
from fedsem_base.files import is_locked, process_lock

_SILENT_SECONDS = 90


@dataclass(frozen=True)
class NodeHome:
    folder: Path

    @property
    def config(self) -> Path:
        return self.folder / "node.toml"

    @property
    def state(self) -> Path:
        return self.folder / "state"

    @property
    def credentials(self) -> Path:
        return self.state / "credentials.json"

    @property
    def log(self) -> Path:
        return self.state / "log.db"

    @property
    def ledger(self) -> Path:
        return self.state / "ledger.db"

    @property
    def ledger_secret(self) -> Path:
        return self.ledger.with_suffix(".key")

    @property
    def spool(self) -> Path:
        return self.state / "spool"

    @property
    def heartbeat(self) -> Path:
        return self.state / "heartbeat"

    @property
    def trouble(self) -> Path:
        return self.state / "trouble.json"

    @property
    def notices(self) -> Path:
        return self.state / "notices.json"

    @property
    def lock(self) -> Path:
        return self.state / "lock"

    def is_running(self) -> bool:
        return is_locked(self.lock)

    def is_connected(self) -> bool:
        """Whether a running node has had an answer from the coordinator lately."""
        try:
            return self.is_running() and time.time() - self.heartbeat.stat().st_mtime < _SILENT_SECONDS
        except FileNotFoundError:
            return False

    def require(self) -> None:
        if not self.credentials.exists():
            raise ConfigError(
                "no-node", f"There is no node in {self.folder}. Make one with `fedsem node init`, or give its --dir."
            )

    def exclusive(self) -> AbstractContextManager[None]:
        """Be the only process that speaks for this node."""
        running = ConfigError("node-running", f"The node in {self.folder} is running. Stop it first.")
        return process_lock(self.lock, running)
