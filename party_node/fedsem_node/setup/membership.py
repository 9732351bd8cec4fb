"""Joining a federation: the node's key and its enrolment."""

import secrets
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import tomlkit
from msgspec.structs import replace

from fedsem_base.errors import ConfigError
from fedsem_base.files import make_private_folder, write_private
from fedsem_node.audit.log import Log
from fedsem_node.coordinator_client import CoordinatorClient
from fedsem_node.home import NodeHome
from fedsem_node.setup.config import load_config
from fedsem_node.setup.credentials import Credentials, identity_of, load_credentials, new_key, save_credentials
from fedsem_node.sqlite_file import require_sqlite
from fedsem_protocol.audit.chain import Event
from fedsem_protocol.crypto.identity import COORDINATOR, Identity, fingerprint
from fedsem_protocol.wire.envelope import VERSION
from fedsem_protocol.wire.transport import ENROL, ROTATE, Enrolled, Enrolment, Peers, Rotation


def create(home: NodeHome, config: str) -> Identity:
    """A new node with this text as its configuration."""
    if home.credentials.exists() or home.config.exists():
        raise ConfigError("node-exists", f"There already is a node in {home.folder}. Choose another --dir.")
    require_sqlite()
    make_private_folder(home.state)
    credentials = Credentials(new_key(), secrets.token_bytes(32))
    write_private(home.config, config.encode())
    save_credentials(home, credentials)
    return credentials.identity


def enrol(
    home: NodeHome, url: str, invitation: str, ca_file: Path | None = None, expected: str | None = None
) -> Enrolled:
    """`expected` is the coordinator's fingerprint, as its admin gave it."""
    credentials = load_credentials(home)
    identity = credentials.identity
    load_config(home.config)  # an invitation works once, so fail before it is spent
    with home.exclusive(), closing(CoordinatorClient(url, ca_file)) as hub:
        proof = identity.sign("enrol", invitation.encode())
        enrolled = hub.call(ENROL, Enrolment(VERSION, invitation, identity.public, proof), Enrolled)
        if expected is not None:
            require_match("the key offered for the coordinator", fingerprint(enrolled.coordinator_key), expected)
        if identity.name not in ("", enrolled.node):
            raise ConfigError(
                "other-name",
                f"This node keeps its log as {identity.name}, and cannot become {enrolled.node}. "
                "Make a new node with `fedsem node init --dir`, and ask for a new invitation.",
            )
        edit(home, "coordinator", {"url": url, "ca_file": str(ca_file.absolute()) if ca_file else None})
        save_credentials(home, replace(credentials, enrolled=enrolled))
        record(home, "enrolled", {"url": url})
    return enrolled


def rotate(home: NodeHome) -> Identity:
    """Replace the node's key. If it is cut short, running it again finishes it."""
    credentials = load_credentials(home)
    with home.exclusive(), closing(open_client(home, credentials.enrolment)) as hub:
        key = credentials.next_key or new_key()
        save_credentials(home, replace(credentials, next_key=key))
        old = credentials.identity
        new = identity_of(old.name, key)
        hub.call(ROTATE, Rotation(new.public, old.sign("rotate", new.public), new.sign("rotate", new.public)), Peers)
        save_credentials(home, replace(credentials, key=key, next_key=None))
        record(home, "rotated", {"fingerprint": fingerprint(new.public)})
    return new


def record(home: NodeHome, action: str, detail: dict[str, Any], job: str = "", researcher: str = "") -> None:
    """Log something that the custodian did."""
    credentials = load_credentials(home)
    enrolment = credentials.enrolment
    event = Event(action, enrolment.node, job=job, researcher=researcher, detail=detail)
    with closing(Log(home.log, credentials.identity)) as log:
        log.append([event], {COORDINATOR: enrolment.coordinator_key})


def open_client(home: NodeHome, enrolment: Enrolled) -> CoordinatorClient:
    address = load_config(home.config).coordinator
    return CoordinatorClient(address.url, address.ca_file, enrolment.token)


def require_match(what: str, true: str, given: str) -> None:
    typed, digits = "".join(filter(str.isalnum, given.lower())), true.replace("-", "")
    if typed != digits:
        advice = (
            "Have it read out again. If it still differs, someone may be standing in between: tell the admin."
            if len(typed) == len(digits)
            else f"That has {len(digits)} letters and digits, and you gave {len(typed)}."
        )
        raise ConfigError("fingerprint-mismatch", f"That is not the fingerprint of {what}. {advice}")


def edit(home: NodeHome, section: str, values: Mapping[str, str | None]) -> None:
    """Set or remove settings, keeping the custodian's comments."""
    document = tomlkit.parse(home.config.read_text("utf-8-sig"))
    table = document.setdefault(section, tomlkit.table())
    for name, value in values.items():
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value
    write_private(home.config, tomlkit.dumps(document).encode())
