"""The custodian's part in one attempt: agreement, screening, protection, and the entry in the ledger."""

import sqlite3
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fedsem_base.errors import FederationError, RefusedError
from fedsem_node.disclosure import peer_findings, studies
from fedsem_node.disclosure.application import AGREEMENT, REVIEW_ALL, Application
from fedsem_node.disclosure.extremes import ordinal_trials
from fedsem_node.disclosure.findings import Finding
from fedsem_node.disclosure.higher_moments import budget_of
from fedsem_node.disclosure.holds import Cost
from fedsem_node.disclosure.protection import CHEAP
from fedsem_node.disclosure.rulings import ABOUT_THE_JOB, Checkpoint, Ruling, Rulings
from fedsem_node.disclosure.screening import Screening
from fedsem_node.disclosure.small_strata import RARE_STRATA
from fedsem_node.disclosure.store import Store
from fedsem_node.disclosure.verdict import DRIFT, HOPELESS, Verdict
from fedsem_protocol.node.custody import Announce, Exposure, PeerFinding, Protection, Screened
from fedsem_protocol.wire.messages import Clearance


class JobReview:
    """This is a `fedsem_protocol.node.custody.Review`."""

    def __init__(
        self,
        store: Store,
        application: Application,
        rulings: Rulings,
        on_held: Callable[[Sequence[str]], object],
        on_cleared: Callable[[Sequence[Ruling]], object],
    ) -> None:
        self._store, self._application, self._job, self._rulings = store, application, application.job, rulings
        self._on_held, self._on_cleared = on_held, on_cleared
        self._verdict: Verdict | None = None
        self._protected: dict[str, Ruling] = {}
        self._standing: list[Finding] = []
        """The findings that are let go as they are."""
        self._signals: list[str] = []
        self._is_rationed, self._turn, self._spent = False, 0, 0

    def agree(self, preview: Callable[[], Exposure] | None, announce: Announce) -> None:
        application, rulings = self._application, self._rulings
        if self._job.study:
            with self._store.transaction() as db:
                studies.request(db, self._job, application.member.dataset)
        rulings.refresh()
        terms = application.new_rosters(application.likely_suppliers)
        terms += [REVIEW_ALL] if application.rules.review_all and not self._job.study else []
        terms += [] if application.is_plain else [Finding(AGREEMENT, "")]
        self._standing += terms
        pending = self._unapproved(terms)
        if preview and (pending or application.node not in application.roster.all_linkers):
            # Even a fault depends on the data. It comes up again later, when it may be told.
            with suppress(Exception):
                self._verdict = self._judged(preview())
        if self._verdict and self._job.needs.ordered:
            trials = [each for proposal in self._verdict.screening.proposals for each in ordinal_trials(proposal)]
            self._standing += trials
            pending += self._unapproved(trials)
        if self._verdict and (pending or self._needs_answer(self._verdict)):
            pending += self._verdict.pending
        if pending:
            rules = {"new-roster" if each.rule == "new-roster" else "review" for each in pending if each in terms}
            self._ask(pending, announce, sorted(rules) or ["review"])

    def screen(self, exposure: Exposure) -> Screened:
        with self._store.reading() as db:
            last = self._verdict and self._verdict.screening
            is_known = last and last.exposure is exposure and not self._turn and last.is_current(db)
        if not is_known:
            self._verdict = self._judged(exposure)
        verdict, nodes = self._current, [member.node for member in self._job.members]
        self._signals = peer_findings.signals(verdict.screening)
        tripped = [
            (each.finding.rule, peer_findings.concerned(exposure, each, nodes))
            for _, each in verdict.screening.concerns
        ]
        is_answered = bool(verdict.pending) and not self._needs_answer(verdict)
        protects = is_answered and not self._application.member.offer.per_cluster
        return Screened([*tripped, *((each, nodes) for each in self._signals)], protects)

    def settle(self, at_peers: Sequence[PeerFinding], announce: Announce) -> Protection | None:
        verdict = self._current
        verdict.add(peer_findings.across_nodes(self._application.node, verdict.screening, self._signals, at_peers))
        while self._needs_answer(verdict):
            self._ask(
                [*verdict.pending, *self._unapproved(peer_findings.reported(at_peers, is_approved=False))], announce
            )
        self._turn += 1
        if not (pending := verdict.pending):
            return None
        if self._turn == 1 and self._application.member.offer.per_cluster:
            # The nodes that have the people can trim a cluster, where this one could only drop it. They go first.
            return Protection(np.zeros(len(verdict.screening.exposure.rows), bool))
        if (remedy := verdict.remedy) is None:
            raise _unprotectable(pending)
        hold = max((hold.id for hold in self._rulings.decided if hold.state == "protected"), default=None)
        self._protected |= {each.rule: Ruling(each.rule, "protected", hold) for each in pending}
        self._is_rationed = remedy.step.is_rationed
        return remedy.step.protection

    def clear(self, at_peers: Sequence[PeerFinding], announce: Announce) -> Clearance:
        verdict = self._current
        self._require_approved([*verdict.findings, *peer_findings.reported(at_peers, is_approved=True)], announce)
        asked = [each.rule for each in self._outcomes() if each.outcome in ("approved", "protected")]
        return Clearance(
            tuple(sorted(set(asked) - {AGREEMENT})),
            is_protected=bool(self._protected),
            by_stratum=not any(each.cause.startswith(RARE_STRATA) for each in verdict.findings),
            all_higher_moments=not self._is_rationed,
        )

    def confirm(self, suppliers: Collection[frozenset[str]], announce: Announce) -> None:
        self._require_approved(self._application.new_rosters(suppliers), announce)
        while not self._enter(self._current.screening):
            # Another job has been released meanwhile, and it is too late to change the rows.
            self._verdict = self._judged(self._current.screening.exposure)
            self._require_approved(self._verdict.findings, announce)
        self._on_cleared(self._outcomes())
        self._verdict = None

    def keep(self, rows: bytes) -> None:
        assert self._job.study
        with self._store.transaction(durable=True) as db:
            studies.keep(db, self._store.vault, self._job.study.id, rows)

    def resume(self) -> bytes:
        with self._store.reading() as db:
            rows = studies.kept(db, self._store.vault, self._job)
        with self._store.transaction() as db:
            self._charge_fit(db)
            db.rollback()  # A peer may still refuse the fit, and then nothing leaves.
        self._on_cleared([])
        return rows

    def begin_fit(self) -> None:
        with self._store.transaction(durable=True) as db:
            self._charge_fit(db)

    def spend(self, numbers: int) -> None:
        with self._store.transaction(durable=True) as db:
            studies.spend(db, self._store.vault, self._job, numbers, self._spent)
        self._spent += numbers

    @property
    def _current(self) -> Verdict:
        if self._verdict is None:
            raise FederationError("protocol-violation", "The job has not been screened.")
        return self._verdict

    def _charge_fit(self, db: sqlite3.Connection) -> None:
        studies.spend_draws(db, self._job)
        if self._job.analysis and self._job.analysis.ordered:
            studies.spend(db, self._store.vault, self._job, 0, self._spent)

    def _judged(self, exposure: Exposure) -> Verdict:
        screening = Screening.of(self._store, self._application, exposure, self._is_rationed)
        return Verdict(screening, self._rulings, self._application)

    def _needs_answer(self, verdict: Verdict) -> bool:
        """An earlier answer `protect` serves if protection is cheap, is under way, or costs no more than was shown."""
        if not (pending := verdict.pending):
            return False
        earlier = [self._rulings.precedent(each) for each in pending]
        answers = [hold for hold in (*self._rulings.decided, *earlier) if hold and hold.state == "protected"]
        if not answers:
            return True
        if self._protected:
            return False
        answers = [hold for hold in answers if not hold.request.lacks_cost]
        if verdict.remedy is None:
            shown = [each for hold in answers for each in hold.request.findings]
            return not all(any(seen.covers(each) for seen in shown) for each in pending)
        costs = [(hold.request.protection.share or 0) + DRIFT for hold in answers if hold.request.protection]
        return verdict.remedy.cost > max([CHEAP, *costs])

    def _require_approved(self, findings: Sequence[Finding], announce: Announce) -> None:
        """Nothing can be left out any more, so whatever is not approved as it is ends the job."""
        if pending := self._unapproved(findings):
            self._ask(pending, announce, can_protect=False)
        if pending := self._unapproved(findings):
            raise _unprotectable(pending)
        self._standing += findings

    def _ask(
        self,
        findings: Sequence[Finding],
        announce: Announce,
        rules: Sequence[str] = ("review",),
        can_protect: bool = True,
    ) -> None:
        def tell() -> None:
            self._on_held(sorted({each.rule for each in findings}))
            announce(rules)

        def worked_out(checkpoint: Checkpoint) -> Cost:
            return self._current.cost(checkpoint) if can_protect else HOPELESS

        verdict, cost = self._verdict, None
        if verdict and any(each.rule not in ABOUT_THE_JOB for each in findings):
            cost = verdict.cost_so_far if can_protect else HOPELESS
        shown = [each for each in findings if each.rule != AGREEMENT]
        request = self._application.request(verdict.screening.exposure if verdict else None, shown, cost)
        request = replace(request, follows=max((hold.id for hold in self._rulings.decided), default=None))
        self._rulings.ask(request, tell, lambda: not self._unapproved(findings), worked_out)

    def _unapproved(self, findings: Sequence[Finding]) -> list[Finding]:
        return [each for each in findings if not self._approval(each)]

    def _approval(self, finding: Finding) -> Ruling | None:
        if finding.rule == AGREEMENT and self._job.study:
            return next((Ruling(AGREEMENT, "approved", hold.id) for hold in self._rulings.decided), None)
        is_about_data = finding.rule not in ABOUT_THE_JOB
        return self._rulings.approval(finding, is_about_data and self._current.screening.is_repeat)

    def _outcomes(self) -> list[Ruling]:
        return list(dict.fromkeys([*filter(None, map(self._approval, self._standing)), *self._protected.values()]))

    def _enter(self, screening: Screening) -> bool:
        with self._store.transaction(durable=True) as db:
            if not screening.is_current(db):
                return False
            screening.enter(db, self._application.title)
            if self._job.study:
                studies.begin(db, self._job.study.id, list(filter(None, map(budget_of, screening.proposals))))
        return True


def _unprotectable(findings: Sequence[Finding]) -> RefusedError:
    rules = ", ".join(sorted({each.rule for each in findings}))
    return RefusedError("protection-failed", f"Leaving rows out cannot clear these rules: {rules}.")
