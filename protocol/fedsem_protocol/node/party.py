"""A node's whole part in one attempt at a job."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache

from fedsem_base.errors import DataError, FedsemError
from fedsem_estimation.statistics.needs import SITE
from fedsem_protocol.crypto.identity import COORDINATOR, Identity
from fedsem_protocol.node import kept_rows
from fedsem_protocol.node.custody import Custodian, Dataset, Review, Screened
from fedsem_protocol.node.evaluator import QueryEvaluator
from fedsem_protocol.node.link_people import PersonLinker
from fedsem_protocol.node.linked_data import LinkedData
from fedsem_protocol.node.peers import Seeds, swap_reports
from fedsem_protocol.node.screening import screen
from fedsem_protocol.node.session import NodeSession
from fedsem_protocol.wire.channel import Channel
from fedsem_protocol.wire.link import Link, SessionEnded
from fedsem_protocol.wire.messages import Ask, Clear, Clearance, Clears, Count, ListStrata, Refusal
from fedsem_protocol.wire.refusals import REFUSALS


def take_part(
    identity: Identity, coordinator_key: bytes, job_id: str, attempt: int, link: Link, custodian: Custodian
) -> None:
    """Return when the attempt ends. A failure is sent to the coordinator as a code, and raised again."""
    channel = Channel(identity, job_id, attempt, link, {COORDINATOR: coordinator_key})
    public_names: set[str] = set()
    try:
        session = NodeSession(channel, custodian)
        public_names = {*session.needs.variables, *session.needs.inputs, *session.needs.label_columns, *channel.keys}
        public_names |= set(session.needs.weight_expressions)
        _serve(session)
    except SessionEnded:
        return
    except Exception as error:
        with suppress(SessionEnded):
            channel.send(COORDINATOR, _refusal(error, public_names))
            link.flush()
        raise


def _serve(session: NodeSession) -> None:
    job, review = session.job, session.custodian.admit(session.job)
    if job.mode == "trusted" or SITE in job.needs.groupings:
        session.custodian.require("trusted")
    linked, seeds, clearance = _resume(session, review) if job.analysis else _agree_and_link(session, review)
    session.answer(Clear(clearance, linked.supplied(), linked.dataset.version))
    clears = session.from_every_node(session.next_request(Clears).envelopes, Clear)
    if job.analysis:
        review.begin_fit()
    else:
        review.confirm(_suppliers(session.name, linked, clears), session.announce)
        if job.study and (job.needs.higher_moments or not all(each.clearance.by_stratum for each in clears.values())):
            review.keep(kept_rows.encoded(linked, clearance))
    evaluator = QueryEvaluator(session, review, linked, seeds, clearance)
    request = session.further_request(ListStrata, Count)
    while True:
        evaluator.answer(request)
        request = session.next_request(Ask, ListStrata, Count)


def _agree_and_link(session: NodeSession, review: Review) -> tuple[LinkedData, Seeds, Clearance]:
    """Nothing that depends on the data leaves before `meet` returns, not even that it has a fault."""
    try:
        dataset = _dataset(session)
    except DataError:
        review.agree(None, session.announce)
        session.meet()
        raise
    linker = PersonLinker(session, dataset)
    alone = cache(lambda: LinkedData.alone(session, dataset, linker))
    review.agree(lambda: alone().exposure, session.announce)
    session.meet()
    return screen(session, review, LinkedData.link(session, dataset, linker, alone))


def _resume(session: NodeSession, review: Review) -> tuple[LinkedData, Seeds, Clearance]:
    kept = review.resume()
    linked, clearance = kept_rows.restored(kept, session, _dataset(session))
    session.meet()
    return linked, swap_reports(session, linked.segments, 0, Screened()).seeds, clearance


def _dataset(session: NodeSession) -> Dataset:
    dataset = session.custodian.dataset()
    return replace(dataset, table=dataset.table.prepared(session.needs))


def _suppliers(name: str, linked: LinkedData, clears: Mapping[str, Clear]) -> set[frozenset[str]]:
    """The nodes whose rows a sum would pool with this node's: over all variables, and for each that it has unshared."""
    own, is_shared = clears[name].supplies, any(len(segment.holders) > 1 for segment in linked.segments)
    by_variable = {frozenset(node for node in clears if each in clears[node].supplies) for each in own if not is_shared}
    return {frozenset(node for node in clears if clears[node].supplies), *by_variable} if own else set()


def _refusal(error: Exception, public_names: Collection[str]) -> Refusal:
    """Only a listed code leaves, and only a subject that the job itself named. A rejection's subject is its note."""
    if not isinstance(error, FedsemError) or error.code not in REFUSALS:
        return Refusal("node-error")
    if error.code == "rejected":
        return Refusal(error.code, note=error.subject[:2000])
    return Refusal(error.code, error.subject if error.subject in public_names else "")
