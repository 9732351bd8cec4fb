"""A job's progress, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from fedsem.api.connection import Status
from fedsem.cli.showing import note
from fedsem_reporting.wording import printable


@contextmanager
def live_progress() -> Iterator[Callable[[Status], None]]:
    """A terminal gets one line that keeps changing, and a log gets a line for each change."""
    console, last, has_explained = Console(stderr=True), "", False
    with console.status("Submitted") as spinner:

        def show(status: Status) -> None:
            nonlocal last, has_explained
            line = describe(status)
            spinner.update(Text(line))
            if line != last and not console.is_terminal:
                note(line)
            if status["message"] and not has_explained:
                note(printable(status["message"]))
            last, has_explained = line, has_explained or bool(status["message"])

        yield show


def describe(status: Status) -> str:
    state, nodes, is_study = status["state"], status["nodes"], "title" in status
    if state == "held":
        holds = "; ".join(f"{node['node']} ({', '.join(node['rules'])})" for node in nodes if node["state"] == "held")
        state = f"held until a custodian decides, at {holds}"
    elif status["waiting_for"]:
        state = f"waiting for the return of {', '.join(wait['node'] for wait in status['waiting_for'])}"
    elif state == "running" and status["round"]:
        busy = ", ".join(node["node"] for node in nodes if node["state"] != "answered")
        step = status["step" if is_study else "purpose"]
        state = f"round {status['round']} ({step}), {f'waiting for {busy}' if busy else 'computing'}"
    return printable(f"{'Study' if is_study else 'Job'} {status['id']}: {state}")
