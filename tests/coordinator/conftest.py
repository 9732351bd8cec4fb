import secrets
import sys

import pytest
import sqlalchemy

from fedsem.cli import main
from tests.coordinator.harness import Server

KINDS = ["sqlite", "postgresql"]


@pytest.fixture(scope="session", params=KINDS)
def server(request, tmp_path_factory):
    """Shared by tests, each of which makes its own nodes and researchers."""
    url = ""
    if request.param == "postgresql":
        address, name = request.getfixturevalue("postgres_server"), f"shared_{secrets.token_hex(6)}"
        engine = sqlalchemy.create_engine(
            f"{address}/postgres", isolation_level="AUTOCOMMIT", poolclass=sqlalchemy.NullPool
        )
        with engine.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
        url = f"{address}/{name}"
    limits = {"running_jobs_per_researcher": 1, "open_jobs_per_researcher": 3, "max_attempts": 3}
    with Server(tmp_path_factory.mktemp("coordinator") / "home", url, **limits) as running:
        yield running
    assert "traceback" not in running.log.read_text().lower()


@pytest.fixture(params=KINDS)
def database(request):
    """The setting for an empty database of each kind."""
    return request.getfixturevalue("postgres_url") if request.param == "postgresql" else ""


@pytest.fixture
def command(capfd):
    """Runs `fedsem` in this process. Gives its output, or with `fails` its error."""

    def run(*arguments, fails=False):
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        sys.stdout.flush()
        out, err = capfd.readouterr()
        assert bool(ended.value.code) == fails, err
        return (err if fails else out).strip()

    return run
