"""The node's log as answers to "who used our data, and what left?"."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fedsem_node.recovery.continuity import LEDGER_MARK
from fedsem_protocol.audit.chain import HEAD, KEY, Entry

_WHAT_LEAVES = {
    "hello": "its agreement, and a key for this job",
    "sealed": "encrypted notes, pseudonyms or values to linked peers",
    "upload": "one-time tokens or masked rows",
    "offered": "which tokens stand for usable rows",
    "working": "how far a long step has come",
    "held": "word that the job waits for you, or no longer does",
    "clear": "word that the rules are clear",
    "kinds": "the group labels, patterns of empty cells and cluster sizes that occur",
    "share": "sums over rows, masked unless in trusted mode",
    "refusal": "an error code",
}
_IN_PROTOCOL_1 = _WHAT_LEAVES | {
    "hello": "a key for this job, and which of its columns are here",
    "held": "the names of the rules that held the job",
}
"""A log keeps the jobs of version 0.1, in which these messages said more."""


@dataclass
class Use:
    """One attempt at a job, or one action outside any."""

    time: str
    job: str
    attempt: int
    researcher: str = ""
    latest: str = ""
    """The time of its last entry: a job may be held for days."""
    protocol: int = 0
    actions: list[Entry] = field(default_factory=list)
    messages: Counter[tuple[str, str]] = field(default_factory=Counter)
    sizes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Like `messages`, by kind and receiver."""


def uses(entries: Iterable[Entry], node: str) -> Iterator[Use]:
    """In the order of their ends, and then those that have not ended."""
    unfinished: dict[tuple[str, int], Use] = {}
    for entry in entries:
        if entry.kind in (HEAD, KEY, LEDGER_MARK):
            continue
        use = unfinished.setdefault((entry.job, entry.attempt), Use(entry.time, entry.job, entry.attempt))
        use.researcher, use.latest = use.researcher or entry.researcher, entry.time
        if not entry.signature:
            use.actions.append(entry)
        elif entry.sender == node:
            use.protocol = entry.protocol
            use.messages[entry.kind, entry.receiver] += 1
            use.sizes[entry.kind, entry.receiver] += entry.size
        if not entry.attempt or (entry.kind == "ended" and not entry.signature):
            yield unfinished.pop((entry.job, entry.attempt))
    yield from unfinished.values()


def use_outcome(use: Use) -> str:
    actions = {action.kind: action.detail for action in use.actions}
    if "ended" not in actions:
        return "unfinished"
    return "released" if actions["ended"]["released"] else "refused" if "refused" in actions else "nothing released"


def describe_use(use: Use) -> Iterator[str]:
    when = f"{use.time[:10]} {use.time[11:19]} UTC"
    if not use.attempt:
        (action,) = use.actions
        details = ({"job": use.job} if use.job else {}) | action.detail
        yield "  ".join([when, action.kind, *(f"{name}: {value}" for name, value in details.items())])
        return
    yield f"{when}  job {use.job}, attempt {use.attempt}, for {use.researcher or 'nobody known'}"
    for action in use.actions:
        yield from (f"  {line}" for line in _describe_action(action))
    for (kind, receiver), count in use.messages.items():
        what = (_IN_PROTOCOL_1 if use.protocol == 1 else _WHAT_LEAVES).get(kind, kind)
        yield f"  Sent to {receiver}: {what} (messages: {count}, bytes: {use.sizes[kind, receiver]:,})"


def _describe_action(action: Entry) -> Iterator[str]:
    detail = action.detail
    match action.kind:
        case "asked":
            yield f"Asked for {detail['dataset']}, in {detail['mode']} mode, among {', '.join(detail['members'])}"
            yield from _quoted(detail["model"])
        case "admitted":
            yield f"Columns: {', '.join(detail['columns'])} (data version {detail['version']})"
        case "held":
            yield f"Held by: {', '.join(detail['rules'])}"
        case "cleared":
            rulings = dict.fromkeys(f"{ruling['rule']} {ruling['outcome']}" for ruling in detail["rulings"])
            yield f"Cleared: {', '.join(rulings) or 'no rule tripped'}"
        case "refused":
            yield " ".join(filter(None, ["Refused:", detail["code"], detail["subject"], detail.get("cause")]))
        case "ended":
            yield "Aggregates were released." if detail["released"] else "No aggregates were released."
        case "unverified":
            yield f"A message in the name of {detail['claimed_sender']} had no valid signature."


def _quoted(model: str) -> Iterator[str]:
    """The bar keeps a researcher's text from passing for the node's own."""
    yield "Model:"
    yield from (f"  | {line}" for line in model.strip().splitlines())
