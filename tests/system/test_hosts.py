"""What the machine around fedsem must not upset: its proxy settings, its packages and its files' modes."""

import os
import subprocess
import sys
import sysconfig
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fedsem.rehearsals.child import Child
from tests.party_node.sites import command
from tests.system.nginx import free_port
from tests.system.test_containers import SERVICES


class Ready(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/readyz" else 404)
        self.end_headers()


def test_the_compose_health_check_goes_past_a_proxy():
    dead = f"http://127.0.0.1:{free_port()}"
    proxied = os.environ | {"HTTP_PROXY": dead, "http_proxy": dead, "NO_PROXY": "", "no_proxy": ""}
    with HTTPServer(("127.0.0.1", 0), Ready) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        check = SERVICES["coordinator"]["healthcheck"]["test"][-1].replace("8000", str(server.server_port))
        assert subprocess.run([sys.executable, "-c", check], env=proxied).returncode == 0


def test_a_rehearsals_process_has_the_standard_library_before_site_packages(tmp_path, monkeypatch):
    (tmp_path / "show_path.py").write_text("import json, sys; print(json.dumps({'path': sys.path}))")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    child = Child("north", ["show_path"], tmp_path)
    path = child.hear()["path"]
    child.close()
    assert path.index(sysconfig.get_path("stdlib")) < path.index(sysconfig.get_path("purelib"))


@pytest.mark.skipif(os.name != "posix", reason="Windows has no modes")
def test_a_coordinator_refuses_a_key_that_others_can_read(tmp_path):
    assert command("coordinator", "init", "--dir", tmp_path)[0] == 0
    (tmp_path / "coordinator.key").chmod(0o644)
    assert "exposed-secret" in command("coordinator", "fingerprint", "--dir", tmp_path)[1]


def test_paths_are_printed_on_a_narrow_standard_output(tmp_path):
    (tmp_path / "rows.csv").write_text("x,m,y\n" + "".join(f"{n % 5},{n % 7 + n % 5},{n % 11}\n" for n in range(60)))
    fit = [sys.executable, "-m", "fedsem", "fit", "y ~ m; m ~ x", "rows.csv", "--paths", "-o", "fit.txt"]
    done = subprocess.run(fit, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert "x → m → y" in (tmp_path / "fit.txt").read_text("utf-8")
