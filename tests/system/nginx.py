"""The project's own nginx configuration, moved to a test's folder and addresses."""

import shutil
import socket
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def nginx_command(folder, listen, coordinator):
    """`folder` stands for /stack, and has the certificate and key under tls/."""
    if not shutil.which("nginx"):
        pytest.skip("nginx is not installed")
    config = (REPOSITORY / "docker" / "nginx.conf").read_text()
    moves = {"/tmp/": f"{folder}/", "/stack/": f"{folder}/", "8443": listen, "coordinator:8000": coordinator}
    for old, new in moves.items():
        assert old in config
        config = config.replace(f" {old}", f" {new}")
    (folder / "nginx.conf").write_text(config)
    return ["nginx", "-e", "stderr", "-c", folder / "nginx.conf", "-g", "daemon off; master_process off;"]
