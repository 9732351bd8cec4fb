"""The console's pages on requests and studies."""

from typing import cast, get_args

from starlette.responses import Response

from fedsem_base.errors import ConfigError, RefusedError
from fedsem_node.console.visit import Visit
from fedsem_node.descriptions import ASKED_AGAIN, EXPRESSION_WARNING, STUDY_ENDED
from fedsem_node.desk import Desk
from fedsem_node.disclosure import Answer
from fedsem_node.disclosure.holds import LONGEST_NOTE


def show_requests(visit: Visit) -> Response:
    with Desk(visit.home) as desk:
        waiting, standing = desk.show_waiting(), desk.standing()
    return visit.page(
        "requests.html",
        waiting=waiting,
        standing=standing,
        asked_again=ASKED_AGAIN,
        expression_warning=EXPRESSION_WARNING,
        longest_note=LONGEST_NOTE,
    )


def decide(visit: Visit) -> Response:
    if (answer := visit.fields.get("answer")) not in get_args(Answer):
        raise ConfigError("bad-request", "The answer must be protect, approve or reject.")
    note = visit.fields.get("note", "") if answer == "reject" else ""
    with Desk(visit.home) as desk:
        number, job = visit.number("hold"), visit.fields.get("job")
        # A restored ledger uses numbers again, so an old page could otherwise decide a request that nobody has read.
        if not any((hold.id, hold.request.job) == (number, job) for hold in desk.waiting()):
            raise RefusedError("hold-closed", f"Hold {number} no longer waits. Go back to see what does.")
        (hold,) = desk.decide([(number, cast(Answer, answer))], for_good="for_good" in visit.fields, note=note)
    return visit.done(f"Hold {hold.id} is {hold.state}{' for good' if hold.for_good else ''}.")


def revoke(visit: Visit) -> Response:
    with Desk(visit.home) as desk:
        hold = desk.revoke(visit.number("hold"))
    return visit.done(f"The decision on hold {hold.id} is taken back.")


def show_studies(visit: Visit) -> Response:
    with Desk(visit.home) as desk:
        newest_first = desk.studies(with_ended=True)[::-1]
    return visit.page("studies.html", studies=sorted(newest_first, key=lambda study: study.state == "ended"))


def end_study(visit: Visit) -> Response:
    study = visit.fields.get("study", "")
    if not visit.is_post:
        consequence = "No further model can be fitted in it, and it cannot be opened again. Its results are kept."
        return visit.confirm(f"End study {study}?", consequence, "End it")
    with Desk(visit.home) as desk:
        desk.end_study(study)
    return visit.done(STUDY_ENDED.format(study=study))
