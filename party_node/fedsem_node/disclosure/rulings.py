"""What the custodian has said about one job or study, and how to ask about the rest."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from fedsem_base.errors import RefusedError
from fedsem_node.disclosure import holds, studies
from fedsem_node.disclosure.application import AGREEMENT, Application
from fedsem_node.disclosure.findings import Finding
from fedsem_node.disclosure.holds import Cost, Hold, Request
from fedsem_node.disclosure.store import Store
from fedsem_protocol.wire.link import SessionEnded

ORDINAL_TRIALS = "ordinal-trials"
ABOUT_THE_JOB = ("new-roster", "review-all", ORDINAL_TRIALS, AGREEMENT)
"""Protection has nothing to clear under these, so the answer `protect` agrees to them."""
_POLL_SECONDS = 0.2

Checkpoint = Callable[[], None]
"""A long search calls this between its steps, and ends if it raises."""


class _NeedlessError(Exception):
    """The hold has been closed in a way that needs no protection."""


@dataclass(frozen=True)
class Ruling:
    """Why a finding did not stop the job, for the node's log."""

    rule: str
    outcome: Literal["waived", "approved", "approved-earlier", "protected"]
    hold: int | None = None


class Rulings:
    def __init__(
        self, store: Store, application: Application, cancelled: threading.Event, on_hold: Callable[[Hold], object]
    ) -> None:
        self._store, self._application, self._cancelled, self._on_hold = store, application, cancelled, on_hold
        self._holds: list[Hold] = []

    @property
    def decided(self) -> list[Hold]:
        """The decisions on this very job or study."""
        return [hold for hold in self._holds if hold.state != "waiting"]

    def refresh(self) -> None:
        """Read the decisions again. Raise if one of them is a rejection, or if the study has ended."""
        with self._store.reading() as db:
            self._holds = holds.of_agreements(db, self._application.agreements)
            if study := self._application.job.study:
                studies.require_not_ended(db, study.id)
        for hold in self._holds:
            _require_not_rejected(hold)

    def precedent(self, finding: Finding) -> Hold | None:
        with self._store.reading() as db:
            hold = holds.precedent(db, self._application.scope(finding))
        return hold and _require_not_rejected(hold)

    def approval(self, finding: Finding, is_repeat: bool = False) -> Ruling | None:
        """Say why a finding may stand, if it may. A decision for good on the data covers only a repeated release."""
        earlier, is_about_job = self.precedent(finding), finding.rule in ABOUT_THE_JOB
        for hold in self.decided:
            is_seen = finding.rule == AGREEMENT or any(seen.covers(finding) for seen in hold.request.findings)
            if is_seen and (is_about_job or hold.state == "approved"):
                return Ruling(finding.rule, "approved", hold.id)
        if finding.rule in self._application.rules.waive and not finding.shared:
            return Ruling(finding.rule, "waived")
        if earlier and (is_about_job or (is_repeat and earlier.state == "approved")):
            return Ruling(finding.rule, "approved-earlier", earlier.id)
        return None

    def ask(
        self,
        request: Request,
        announce: Callable[[], None],
        is_moot: Callable[[], bool],
        cost: Callable[[Checkpoint], Cost],
    ) -> None:
        """Wait for a decision on the request, or until one for good on another hold has made it moot.

        If the hold lacks the `cost` of protection, that is worked out meanwhile.
        """
        hold = self._waiting(request)
        announce()
        self._on_hold(hold)
        while True:
            hold = self._as_now(hold)
            self.refresh()
            if hold.state == "expired":
                raise RefusedError("hold-expired", f"Hold {hold.id} expired before the custodian decided.")
            if hold.state == "withdrawn":
                if self._cancelled.is_set():  # A new hold would outlive the job, or replace a later attempt's.
                    raise SessionEnded
                hold = self._waiting(request)
            elif hold.state != "waiting":
                return
            elif is_moot() and hold.id not in [each.id for each in self.decided]:
                with self._store.transaction() as db:
                    holds.withdraw(db, self._application.job.agreement)
                return
            elif hold.request.lacks_cost and request.protection:
                self._add_cost(hold, cost)
                continue
            if self._cancelled.wait(_POLL_SECONDS):
                raise SessionEnded

    def _add_cost(self, hold: Hold, cost: Callable[[Checkpoint], Cost]) -> None:
        """This goes on if the attempt is cancelled, since the hold can be decided while a peer is away."""

        def checkpoint() -> None:
            if self._as_now(hold).state not in ("waiting", "protected"):
                raise _NeedlessError

        with suppress(_NeedlessError):
            found = cost(checkpoint)
            with self._store.transaction() as db:
                completed = holds.add_cost(db, hold.id, found)
            if completed:
                self._on_hold(completed)

    def _as_now(self, hold: Hold) -> Hold:
        with self._store.reading() as db:
            return holds.find(db, hold.id)

    def _waiting(self, request: Request) -> Hold:
        """Return the hold that an earlier attempt left, if it shows all this. Otherwise a new one replaces it."""
        application, rules, study = self._application, self._application.rules, request.study
        with self._store.transaction(durable=True) as db:
            known = {hold.id for hold in self.decided}
            for hold in holds.of_agreements(db, application.agreements):
                shown = hold.request.findings
                if hold.id not in known and all(any(s.covers(each) for s in shown) for each in request.findings):
                    return hold
            for agreement in application.agreements:
                holds.withdraw(db, agreement)
            findings = [*request.findings, *([] if study or application.is_plain else [Finding(AGREEMENT, "")])]
            is_alone = all(each.rule == "new-roster" for each in request.findings) and application.is_plain
            scopes = [application.scope(each, is_alone=is_alone) for each in findings]
            expires = time.time() + 3600 * rules.hold_hours
            if study and "hold_hours" not in rules.model_fields_set:
                expires = holds.end_of(study)
            return holds.record(db, application.job.agreement, request, scopes, expires)


def _require_not_rejected(hold: Hold) -> Hold:
    if hold.state == "rejected":
        raise RefusedError("rejected", f"The custodian rejected the job, in hold {hold.id}.", hold.note)
    return hold
