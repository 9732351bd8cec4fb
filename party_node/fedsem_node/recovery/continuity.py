"""Whether the node still remembers all that it has released.

The rules judge a release by the earlier ones, so a ledger that has lost some lets a difference of one person through.
Two comparisons find that: the ledger against the marks that the log has of it, and the log against the envelopes that
the coordinator has from this node. Either way the node has a gap, and refuses every job until it is closed.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from fedsem_base.errors import RefusedError
from fedsem_node.audit.log import Log
from fedsem_node.disclosure import Policy
from fedsem_protocol.audit.chain import GAP_ACCEPTED, KEY, Entry, Event
from fedsem_protocol.audit.verification import is_signed_by

BEHIND = "node-behind"
GAP_FOUND = "gap-found"
LEDGER_MARK = "ledger-mark"
_LEDGER_ADOPTED = "ledger-adopted"
"""A new node of the same name goes on with the old one's ledger, and so need not have its log."""

Cause = Literal["restored", "behind", "ledger"]

_CAUSES: dict[Cause, str] = {
    "restored": "The node was restored from a backup, and cannot itself know what it released after that was made. "
    "If it has not run since then, accept the gap with `fedsem node recover --accept --backup-is-current`.",
    "behind": "The coordinator has messages from this node that its log lacks. Its folder was put back from an older "
    "copy, or a second copy has run.",
    "ledger": "The ledger is not the one that the log knows: it or its secret was deleted, or put back from a copy.",
}
CONSEQUENCE = (
    "The rules cannot protect against a release that they have forgotten. Whoever has a forgotten result and a new one "
    "on nearly the same people can subtract them, and may learn a single person's values. Decisions that you made "
    "since are lost too. If you accept the gap, approvals for good are taken back, and each new release waits for "
    "you with a finding until the data has enough new people. Protect it to stay safe."
)


@dataclass(frozen=True)
class ForgottenJob:
    job: str
    researcher: str
    time: str


@dataclass(frozen=True)
class Gap:
    causes: tuple[Cause, ...]
    jobs: tuple[ForgottenJob, ...]
    """The latest of those that the coordinator has and the log lacks."""

    @property
    def may_be_empty(self) -> bool:
        """Whether nothing is known to be lost."""
        return self.causes == ("restored",)

    @property
    def explanations(self) -> list[str]:
        return [_CAUSES[cause] for cause in self.causes]


class Continuity:
    """Safe to share between threads, and to open in several processes."""

    def __init__(self, log: Log, policy: Policy, node: str) -> None:
        self._log, self._policy, self._node = log, policy, node
        self._marking = threading.Lock()

    def gap(self) -> Gap | None:
        found = self._found()
        causes: list[Any] = [*found.get("causes", ()), *(["ledger"] if self._has_lost_ledger() else [])]
        return Gap(tuple(causes), tuple(ForgottenJob(**job) for job in found.get("jobs", ()))) if causes else None

    def require(self) -> None:
        if self.gap():
            raise RefusedError(BEHIND, "The node's records have a gap. Run `fedsem node recover`.")

    def mark_ledger(self) -> None:
        """Log how far the ledger has come. Call it at the start, and before each release leaves."""
        with self._marking:
            mark, logged = self._mark(), self._log.latest(LEDGER_MARK)
            if not (logged and logged.detail == mark.detail) and not self._has_lost_ledger():
                self._log.append([mark])

    def compare(self, sent: Sequence[Entry]) -> None:
        """Look in the log for the envelopes that the coordinator says it last had from this node."""
        missing, keys = self._unlogged(sent)
        if not missing:
            return
        until = max(entry.time for entry in missing)
        is_own = any(is_signed_by(entry, key) for entry in missing for key in keys)
        if not is_own and self._policy.mark()[1]:
            self._log.append([Event(_LEDGER_ADOPTED, self._node, detail={"until": until})])
            return
        jobs = {entry.job: vars(ForgottenJob(entry.job, entry.researcher, entry.time)) for entry in missing}
        self.open_gap("behind", until=until, jobs=list(jobs.values()))

    def open_gap(self, cause: Cause, **detail: Any) -> None:
        found = self._found()
        news = found | detail | {"causes": list(dict.fromkeys([*found.get("causes", ()), cause]))}
        if news != found:
            self._log.append([Event(GAP_FOUND, self._node, detail=news)])

    def accept(self, is_backup_current: bool = False) -> None:
        """Go on without what is lost. Only the custodian can vouch that nothing left after a backup was made."""
        if not (gap := self.gap()):
            raise RefusedError("no-gap", "The node's records have no gap, so there is nothing to accept.")
        if is_backup_current and not gap.may_be_empty:
            message = "The node has found that it forgot something. Restore a newer backup, or use --accept alone."
            raise RefusedError("backup-not-current", message)
        approvals = [hold.id for hold in self._policy.standing() if hold.state != "rejected"]
        for hold in approvals:
            self._policy.revoke(hold)
        if not is_backup_current:
            self._policy.note_forgotten_releases()
        detail: dict[str, Any] = {
            "causes": list(gap.causes),
            "until": self._found().get("until", ""),
            "revoked": approvals,
        }
        detail |= {"backup_is_current": is_backup_current}
        self._log.append([Event(GAP_ACCEPTED, self._node, detail=detail), self._mark()])

    def _found(self) -> dict[str, Any]:
        found, accepted = self._log.latest(GAP_FOUND), self._log.latest(GAP_ACCEPTED)
        return found.detail if found and not (accepted and accepted.index > found.index) else {}

    def _mark(self) -> Event:
        ledger, count = self._policy.mark()
        return Event(LEDGER_MARK, self._node, detail={"ledger": ledger, "count": count})

    def _has_lost_ledger(self) -> bool:
        logged = self._log.latest(LEDGER_MARK)  # read first, since the ledger moves on before the log does
        ledger, count = self._policy.mark()
        if logged is None:  # version 0.1 logged no marks
            return not count and any(map(_ends_a_release, self._log.entries(newest_first=True)))
        return bool(logged.detail["count"] and (ledger != logged.detail["ledger"] or count < logged.detail["count"]))

    def _unlogged(self, sent: Sequence[Entry]) -> tuple[list[Entry], list[bytes]]:
        """Return the envelopes that are neither logged nor excused and, if there are any, the log's own keys."""
        missing, keys = {entry.signature: entry for entry in sent}, []
        for entry in self._log.entries(newest_first=True):
            if not missing:
                break
            if entry.signature:
                missing.pop(entry.signature, None)
            elif entry.kind in (GAP_ACCEPTED, _LEDGER_ADOPTED):
                missing = {name: each for name, each in missing.items() if each.time > entry.detail["until"]}
            elif entry.kind == KEY and entry.sender == self._node:
                keys.append(bytes.fromhex(entry.detail["key"]))
        return list(missing.values()), keys


def describe_gap(gap: Gap) -> Iterator[str]:
    yield "This node refuses every job, because its records have a gap."
    yield from gap.explanations
    for job in gap.jobs:
        yield f"  Forgotten: job {job.job} for {job.researcher}, {job.time[:10]} {job.time[11:19]} UTC"
    yield CONSEQUENCE


def _ends_a_release(entry: Entry) -> bool:
    return entry.kind == "ended" and bool(entry.detail.get("released"))
