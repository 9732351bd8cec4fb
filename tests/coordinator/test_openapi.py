"""Generated requests meet no server error, and get the answers that the document promises."""

import subprocess
import sys

from tests.coordinator.harness import Server

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_no_fault(tmp_path, database):
    with Server(tmp_path / "home", database) as server:
        researcher = server.researcher("*")
        with server.site() as site:
            researcher.result(researcher.submit(site))
        callers = {"^/v1/(jobs|c)": researcher, "^/v1/node": site, "^/v1/a": server.admin}
        for paths, caller in callers.items():
            options = {"include-path-regex": paths, "checks": CHECKS, "phases": "examples,fuzzing", "max-examples": 6}
            options |= {"header": f"Authorization: Bearer {caller.token}", "seed": 1, "suppress-health-check": "all"}
            command = ["run", f"{server.url}/openapi.json", *(f"--{name}={value}" for name, value in options.items())]
            run = subprocess.run(
                [sys.executable, "-m", "schemathesis.cli", *command], cwd=tmp_path, capture_output=True, text=True
            )
            assert run.returncode == 0, run.stdout + run.stderr
    assert "traceback" not in server.log.read_text()
