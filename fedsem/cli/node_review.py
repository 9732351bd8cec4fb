"""The custodian's commands for requests, studies and erasure."""

from typing import TYPE_CHECKING, Annotated

import typer

from fedsem.cli.node_shell import FOLDER, Folder, say, show
from fedsem_node.home import NodeHome

if TYPE_CHECKING:
    from fedsem_node.disclosure import Answer

app = typer.Typer()

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
_HOW = (
    "Decide with --protect HOLD (agree, and release less where a rule trips), --approve HOLD (agree as it is) or "
    "--reject HOLD --note TEXT. Add --for-good to cover later jobs like it."
)


@app.command()
def review(
    protect: Annotated[list[int] | None, typer.Option(metavar="HOLD", help="Agree, but clear the findings.")] = None,
    approve: Annotated[list[int] | None, typer.Option(metavar="HOLD", help="Agree to it as it is.")] = None,
    reject: Annotated[list[int] | None, typer.Option(metavar="HOLD", help="End this job or study.")] = None,
    note: Annotated[str, typer.Option(help="With --reject, what the researcher is told.")] = "",
    for_good: Annotated[bool, typer.Option("--for-good", help="Decide later jobs like it the same way.")] = False,
    standing: Annotated[bool, typer.Option("--standing", help="List the decisions made for good.")] = False,
    revoke: Annotated[int | None, typer.Option(metavar="HOLD", help="Take back a decision made for good.")] = None,
    as_json: AsJson = False,
    folder: Folder = FOLDER,
) -> None:
    """List the studies and jobs that wait for you, or decide them."""
    from fedsem_node.descriptions import describe_hold
    from fedsem_node.desk import Desk

    given: dict[Answer, list[int] | None] = {"protect": protect, "approve": approve, "reject": reject}
    answers = [(hold, answer) for answer, holds in given.items() for hold in dict.fromkeys(holds or ())]
    if bool(answers) + (revoke is not None) + standing > 1 or ((for_good or note) and not answers):
        raise typer.BadParameter(
            "Give either decisions (--protect, --approve, --reject), --standing or --revoke. "
            "--for-good and --note go with decisions."
        )
    with Desk(NodeHome(folder)) as desk:
        if answers:
            holds = desk.decide(answers, for_good=for_good, note=note)
        elif revoke is not None:
            holds = [desk.revoke(revoke)]
        else:
            holds = desk.standing() if standing else desk.show_waiting()
    if as_json:
        _print_json(holds)
    elif answers or revoke is not None:
        show(f"Hold {hold.id} is {hold.state}{' for good' if hold.for_good else ''}." for hold in holds)
    else:
        show([line for hold in holds for line in (*describe_hold(hold), "")], otherwise="There are none.")
        if holds and not standing:
            say(_HOW)


@app.command()
def studies(
    end: Annotated[str | None, typer.Option(metavar="ID", help="End this study.")] = None,
    with_ended: Annotated[bool, typer.Option("--all", help="List those that have ended too.")] = False,
    as_json: AsJson = False,
    folder: Folder = FOLDER,
) -> None:
    """List the open studies, with every model fitted in each, or end one."""
    from fedsem_node.descriptions import STUDY_ENDED, describe_study
    from fedsem_node.desk import Desk

    with Desk(NodeHome(folder)) as desk:
        if end is not None:
            desk.end_study(end)
            say(STUDY_ENDED.format(study=end))
        elif as_json:
            _print_json(desk.studies(with_ended=with_ended))
        else:
            found = desk.studies(with_ended=with_ended)
            show([line for study in found for line in (*describe_study(study), "")], otherwise="There are none.")


@app.command()
def erase(dataset: Annotated[str, typer.Argument(help="The dataset's name.")], folder: Folder = FOLDER) -> None:
    """Erase from the ledger everyone whom you have removed from a dataset's source."""
    from fedsem_node.desk import Desk

    with Desk(NodeHome(folder)) as desk:
        count = desk.erase_absent(dataset)
    say(f"Identities erased: {count:,}." if count else "Nobody was erased. First remove the person from the source.")


def _print_json(records: object) -> None:
    import json

    import msgspec

    print(json.dumps(msgspec.to_builtins(records), indent=2))
