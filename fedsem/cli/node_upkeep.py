"""The custodian's commands for keeping a node running, and the console."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from fedsem.cli.node_shell import FOLDER, Folder, say, show
from fedsem_node.home import NodeHome

app = typer.Typer()


@app.command()
def console(
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default any that is free.")] = 0,
    browser: Annotated[bool, typer.Option(help="From a terminal, also open the link in a browser.")] = True,
    folder: Folder = FOLDER,
) -> None:
    """Decide requests and watch the node in a browser, on this machine only."""
    from fedsem_node.console.server import serve_console

    def announce(link: str) -> None:
        print(f"Open this link. It works once, and Ctrl-C closes the console.\n{link}", flush=True)

    with suppress(KeyboardInterrupt):
        serve_console(NodeHome(folder), port, announce, open_browser=browser and sys.stdout.isatty())


@app.command()
def health(folder: Folder = FOLDER) -> None:
    """Succeed only if the node is running, is connected and takes jobs."""
    from fedsem_node.upkeep.health import require_health

    require_health(NodeHome(folder))
    say("Connected.")


@app.command()
def notify(folder: Folder = FOLDER) -> None:
    """Send a trial notice to each URL under [notices]."""
    from fedsem_node.setup.config import load_config
    from fedsem_node.setup.credentials import load_credentials
    from fedsem_node.upkeep.delivery import send_trial

    home = NodeHome(folder)
    name = load_credentials(home).identity.name
    send_trial(load_config(home.config).notices.urls, name)
    say("Sent.")


@app.command()
def service(
    system: Annotated[Literal["linux", "macos", "windows"] | None, typer.Option(help="By default this one.")] = None,
    user: Annotated[str | None, typer.Option(help="The account that it runs as. By default the node's owner.")] = None,
    folder: Folder = FOLDER,
) -> None:
    """Write the definition that starts the node at boot, and show how to install it."""
    from fedsem_base.files import write_private
    from fedsem_node.upkeep.service_definition import define_service

    definition = define_service(NodeHome(folder), system, user)
    write_private(definition.path, definition.content)
    show([f"Wrote {definition.path}. To install and start it, as an administrator:", *definition.install])


@app.command()
def backup(target: Annotated[Path, typer.Argument(help="A new ZIP file.")], folder: Folder = FOLDER) -> None:
    """Save the node's configuration, secrets, ledger and log. It may be running."""
    from fedsem_node.recovery.backup import back_up

    back_up(NodeHome(folder), target)
    say(f"Wrote {target}. It holds the node's key, so guard it as you do the data.")


@app.command()
def restore(backup: Path, folder: Folder = FOLDER) -> None:
    """Take from a backup whatever the node has lost, and keep what is newer. Stop the node first."""
    from fedsem_node.recovery import restore

    home = NodeHome(folder)
    restored = restore.restore(home, backup)
    names = ", ".join(path.name for path in restored.files)
    say(
        f"Restored from {restored.made[:16].replace('T', ' ')} UTC: {names or 'nothing, as the node has lost nothing'}."
    )
    if restored.set_aside:
        say(f"What was there is now in {restored.set_aside}.")
    if home.config in restored.files:
        say("The configuration is as it was then. See what it offers with `fedsem node check`.")
    if {home.log, home.ledger} & set(restored.files):
        say("Start the node, so that it can compare its log with the coordinator's. Then run `fedsem node recover`.")


@app.command()
def recover(
    accept: Annotated[bool, typer.Option("--accept", help="Go on without what is lost.")] = False,
    is_current: Annotated[
        bool, typer.Option("--backup-is-current", help="With --accept: nothing left after the backup was made.")
    ] = False,
    folder: Folder = FOLDER,
) -> None:
    """Show whether the node has forgotten any release, or accept that it has."""
    from fedsem_node.records import open_records
    from fedsem_node.recovery.continuity import describe_gap
    from fedsem_node.recovery.restore import accept_gap

    home = NodeHome(folder)
    if accept:
        if aside := accept_gap(home, is_current):
            say(f"What was left of the ledger is now in {aside}.")
        say("The gap is accepted. The node takes jobs again.")
        return
    with open_records(home) as records:
        gap = records.continuity.gap()
    show(describe_gap(gap) if gap else (), otherwise="The node knows of no gap in its records.")
    if gap:
        say("Restore a newer backup if you have one. Otherwise run `fedsem node recover --accept`.")
