"""The linking nodes apply their rules and protect their rows, in step, until none of them changes anything."""

from msgspec import structs

from fedsem_base.errors import RefusedError
from fedsem_protocol.node.custody import Review
from fedsem_protocol.node.linked_data import LinkedData
from fedsem_protocol.node.peers import Seeds, swap_flags, swap_reports
from fedsem_protocol.node.session import NodeSession
from fedsem_protocol.wire.messages import Clearance

_MOST_TURNS = 30


def screen(session: NodeSession, review: Review, linked: LinkedData) -> tuple[LinkedData, Seeds, Clearance]:
    """Return the rows that may be released, the seeds of their masks, and what may be asked about them."""
    unprotected, seeds = linked, Seeds()
    for turn in range(_MOST_TURNS):
        screened = review.screen(linked.exposure)
        reports = swap_reports(session, linked.segments, turn, screened)
        seeds |= reports.seeds
        # No custodian is asked about rows that a peer is about to change.
        waits = reports.any_protects and not screened.protects
        protection = None if waits else review.settle(reports.findings, session.announce)
        if reports.all_clear or not swap_flags(session, f"protects {turn}", waits or protection is not None):
            clearance = review.clear(reports.findings, session.announce)
            if session.needs.has_subclusters:
                clearance = structs.replace(clearance, by_stratum=False)
            linked.require_constant_within_clusters()
            return linked.counting_losses(unprotected), seeds, clearance
        linked = linked.protected(session, turn, protection)
    raise RefusedError("protection-failed", f"The rows still changed after {_MOST_TURNS} turns of protection.")
