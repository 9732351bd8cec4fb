"""The compose files' own commands, run as plain processes. No container engine is involved."""

import subprocess
from contextlib import ExitStack

import pytest
import yaml

from tests.party_node.sites import FEDSEM, command, eventually, stop
from tests.system.nginx import REPOSITORY, free_port, nginx_command

COMPOSE = yaml.safe_load((REPOSITORY / "docker-compose.yml").read_text())
SERVICES = COMPOSE["services"]
NODES = ("north", "south", "clinic")


@pytest.mark.parametrize("name", NODES)
def test_a_node_is_confined_to_its_own_network_and_volumes(name):
    node = SERVICES[name]
    assert (node["read_only"], node["cap_drop"], node["networks"]) == (True, ["ALL"], [name])
    assert "ports" not in node
    assert node["volumes"] == [f"{name}:/stack/nodes/{name}", f"{name}-data:/stack/data/{name}:ro"]
    assert {other for other, service in SERVICES.items() if name in service.get("networks", ())} == {name, "hub"}


def test_the_image_has_a_folder_for_every_volume_that_it_writes():
    folders = (REPOSITORY / "Dockerfile").read_text().split()
    for service in SERVICES.values():
        for volume in service["volumes"] if "build" in service else ():
            assert volume.split(":")[1] in folders


def test_the_services_commands_bring_up_a_working_federation(tmp_path, postgres_url, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "localhost")
    monkeypatch.setenv("no_proxy", "localhost")
    inner, outer = free_port(), free_port()
    account, place = postgres_url.split("@")
    (tmp_path / "database").mkdir()
    (tmp_path / "database" / "password").write_text(account.rsplit(":", 1)[1])
    moves = {
        "https://hub:8443": f"https://localhost:{outer}",
        "postgresql://fedsem@database/fedsem": f"postgresql://fedsem@{place}",
        "0.0.0.0": "127.0.0.1",
        "8000": str(inner),
    }

    def arguments(service):
        return [moves.get(word, word.replace("/stack", str(tmp_path))) for word in SERVICES[service]["command"]]

    def step(service):
        status, output = command(*arguments(service))
        assert status == 0, output
        return output

    with ExitStack() as running:

        def start(*line, **options):
            running.callback(stop, process := subprocess.Popen(line, **options))
            return process

        step("prepare")
        step("found")
        start(*nginx_command(tmp_path, f"127.0.0.1:{outer}", f"127.0.0.1:{inner}"))
        start(*FEDSEM, *arguments("coordinator"), stdout=subprocess.PIPE).stdout.readline()
        step("enrol")
        for again in ("prepare", "found", "enrol"):
            step(again)
        folders = [SERVICES[name]["environment"]["FEDSEM_NODE_DIR"].replace("/stack", str(tmp_path)) for name in NODES]
        for name, folder in zip(NODES, folders, strict=True):
            start(*FEDSEM, *arguments(name), "--dir", folder)
        eventually(lambda: all(command("node", "health", "--dir", folder)[0] == 0 for folder in folders))
        assert "indirect" in step("researcher")
