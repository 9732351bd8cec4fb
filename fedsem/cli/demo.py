"""`fedsem demo`: a simulated study, through real processes and pooled."""

import signal
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import polars as pl
import typer

import fedsem
from fedsem.cli.progress import live_progress
from fedsem.cli.showing import note
from fedsem.rehearsal import RehearsalClient
from fedsem.results import Result
from reporting.summary import table_text, warnings_text
from reporting.tables import Table
from reporting.wording import formula

POPULATION = """
support =~ 1*family + 0.8*friends + 0.9*teachers
health  =~ 1*sleep + 0.7*mood + 0.8*energy
health ~ 0.5*support
grade ~ 0.4*health + 0.2*support
"""
MODEL = """
support =~ family + friends + teachers
health  =~ sleep + mood + energy
health ~ a*support
grade ~ b*health + support
indirect := a*b
"""
AT_SCHOOL, AT_CLINIC = ["family", "friends", "teachers", "grade"], ["sleep", "mood", "energy"]
PUPILS, IN_THE_NORTH, SEED = 900, 400, 1


def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Then leave it up, to explore in a browser.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The coordinator's port; by default a free one.")] = 0,
) -> None:
    """Two schools hold different pupils, and a clinic holds other variables of them all."""
    pupils = fedsem.simulate(POPULATION, PUPILS, SEED).with_row_index("pupil")
    sites = {
        "north": pupils[:IN_THE_NORTH].select("pupil", *AT_SCHOOL),
        "south": pupils[IN_THE_NORTH:].select("pupil", *AT_SCHOOL),
        "clinic": pupils.select("pupil", *AT_CLINIC).sample(fraction=1, shuffle=True, seed=SEED),
    }
    print("Three sites, each a process with its own file of simulated pupils:")
    for name, rows in sites.items():
        print(f"  {name:<7} {len(rows)} rows of {', '.join(rows.columns[1:])}", flush=True)
    with TemporaryDirectory() as folder, fedsem.rehearsal(_written(sites, Path(folder)), "pupil", port=port) as client:
        with live_progress() as progress:
            federated = client.fit(MODEL, progress=progress)
        print(f"\n{_side_by_side(federated, fedsem.fit(MODEL, pupils))}", flush=True)
        if serve:
            _serve(client)


def _written(sites: dict[str, pl.DataFrame], folder: Path) -> list[Path]:
    for name, rows in sites.items():
        rows.write_csv(folder / f"{name}.csv")
    return [folder / f"{name}.csv" for name in sites]


def _side_by_side(federated: Result, pooled: Result) -> str:
    ours, theirs = federated.to_dict(), pooled.to_dict()
    pairs = list(zip(ours["parameters"], theirs["parameters"], strict=True))
    rows = [
        {
            "parameter": formula(one),
            "federated": one["est"],
            "(se)": one["se"],
            "pooled": two["est"],
            "(se) ": two["se"],
        }
        for one, two in pairs
        if one["op"] != "~~" and one["se"]
    ]
    rows.append(
        {
            "parameter": f"chi-square, df {pooled.fit['df']}",
            "federated": federated.fit["chisq"],
            "pooled": pooled.fit["chisq"],
        }
    )
    largest = max(abs((one[key] or 0) - (two[key] or 0)) for one, two in pairs for key in ("est", "se"))
    federation = ours["federation"]
    assert federation is not None
    parts = [
        table_text(Table("Loadings and paths", tuple(rows[0]), rows)),
        warnings_text(federated.warnings),
        f"Largest difference in any of the {len(pairs)} estimates or their standard errors: {largest:.1e}\n"
        f"A {federation['partition']} partition in {federation['mode']} mode: {federation['rounds']} rounds, "
        f"{federation['messages']} messages, {federation['bytes'] / 1000:,.0f} kB. No row left its site.",
    ]
    return "\n\n".join(filter(None, parts))


def _serve(client: RehearsalClient) -> None:
    print(f"\nOpen {client.url} and sign in.\n  Researcher's token: {client.token}", flush=True)
    print(f"  Admin's token:      {client.admin_token}", flush=True)
    note("Press Ctrl-C to stop. Nothing is kept.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the temporary files go, however it is stopped
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
