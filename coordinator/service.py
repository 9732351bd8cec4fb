"""The running coordinator: everything that the API and the pages call. All of it lives on one event loop."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from coordinator.accounts import Accounts, Caller, Role, secret_hash
from coordinator.audit_log import AuditLog
from coordinator.catalog import Catalog
from coordinator.home import Home
from coordinator.jobs.desk import Jobs
from coordinator.jobs.runner import Runner
from coordinator.nodes import Nodes
from coordinator.refusals import Refusals
from coordinator.relay.hub import Hub
from coordinator.store.database import open_engine
from coordinator.store.journal import Journal
from coordinator.studies import Studies
from coordinator.threads import Workers
from estimation.errors import RefusedError


class Service:
    def __init__(self, home: Home, journal: Journal, connection: sa.Connection) -> None:
        self.identity, self.settings, self.journal = home.identity, home.settings, journal
        self.stopping = False
        self.workers = Workers()
        self.refusals = Refusals(journal)
        self.hub = Hub(journal, self.settings)
        self.accounts = Accounts(journal, connection)
        self.nodes = Nodes(journal, self.hub, connection)
        self.catalog = Catalog(self.accounts, self.nodes, self.hub)
        runner = Runner(self.identity, self.settings, journal, self.hub, self.catalog)
        self.jobs = Jobs(self.settings, journal, self.catalog, runner, self.workers)
        self.studies = Studies(self.jobs, self.workers)
        self.audit = AuditLog(journal, self.identity)

    def identify(self, secret: str) -> Caller | None:
        hashed = secret_hash(secret)
        return self.accounts.identify(hashed) or self.nodes.identify(hashed)

    def stop(self) -> None:
        """Answer every long poll. Unfinished jobs start again at the next run."""
        self.stopping = True
        self.jobs.stop()
        self.hub.stop()


@contextmanager
def open_service(home: Home, *, run_jobs: bool) -> Iterator[Service]:
    """Takes the database for this process alone. Needs a running event loop."""
    with (
        open_engine(home.database_url) as engine,
        Journal(engine, home.identity, home.settings.database_seconds) as journal,
    ):
        with engine.connect() as connection:
            service = Service(home, journal, connection)
            if run_jobs:
                service.jobs.resume(connection)
        yield service


def require(caller: Caller | None, *roles: Role) -> Caller:
    if caller is None:
        raise RefusedError("bad-token", "The token is missing, unknown, expired or revoked. Ask the admin for one.")
    if caller.role not in roles:
        raise RefusedError("wrong-role", f"This needs a token of the role {' or '.join(roles)}, not {caller.role}.")
    return caller
