"""The ledger's file, which also has the holds, the studies and the count of jobs."""

import hmac
from pathlib import Path

from fedsem_base.errors import ConfigError
from fedsem_node.disclosure.formats import FORMAT_1, FORMAT_3, format_2
from fedsem_node.disclosure.vault import Vault
from fedsem_node.sqlite_file import SqliteFile


class Store(SqliteFile):
    def __init__(self, path: Path) -> None:
        secret_file = path.with_suffix(".key")
        if secret_file.exists() and not path.exists():
            message = (
                f"The ledger {path} is gone, so the node cannot know what has left. Restore it from a backup or, to "
                f"begin a new one, delete {secret_file}."
            )
            raise ConfigError("unusable-ledger", message)
        super().__init__(path, "ledger", [FORMAT_1, format_2(secret_file), FORMAT_3])
        self.vault = Vault.read(secret_file)
        with self.reading() as db:
            (check,) = db.execute("SELECT value FROM secret_check").fetchone()
        if not hmac.compare_digest(check, self.vault.digest("check")):
            raise ConfigError("unusable-ledger", f"{secret_file} is another ledger's secret. Restore the right one.")
