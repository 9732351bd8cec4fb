"""The two ways in which linking nodes turn their keys' digests into pseudonyms that only match each other."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import numpy as np

from fedsem_base.errors import UnsupportedError
from fedsem_estimation.statistics.chunks import slices
from fedsem_protocol.crypto import diffie_hellman
from fedsem_protocol.crypto.keys import Stream, fresh_secret
from fedsem_protocol.crypto.pseudonyms import Digests, as_bytes, pseudonymize
from fedsem_protocol.node.session import NodeSession
from fedsem_protocol.wire.codec import violation
from fedsem_protocol.wire.conversation import Role, converse

Pseudonymizer = Callable[[Digests, bool], Digests]
"""All nodes that link at a level call it together, with their digests and whether these are of clusters."""

_PIECE_KEYS = 2**12
_MOST_THREADS = 4
"""libsodium runs outside Python's lock, but the loop around it does not."""


def can_link_directly() -> bool:
    return find_spec("seal") is not None


def pseudonymizer(session: NodeSession) -> Pseudonymizer:
    """Check the consents of a node that links. Under assisted linking, this also shares the key."""
    session.custodian.require("linking")
    if session.roster.linking == "direct":
        if not can_link_directly():
            raise UnsupportedError("direct-unavailable", "Direct linking needs the package seal-python.")
        return partial(_by_diffie_hellman, session)
    session.custodian.require("assisted")
    key = _shared_key(session)
    return lambda digests, _: pseudonymize(digests, key)


def _shared_key(session: NodeSession) -> bytes:
    """The first linking node makes the key, and encrypts it for the others."""
    first, *others = session.roster.all_linkers
    if session.name != first:
        return session.hear(first, "token key", bytes)
    key = fresh_secret()
    for peer in others:
        session.tell(peer, "token key", key)
    session.channel.link.flush()  # the others can do nothing without it
    return key


def _by_diffie_hellman(session: NodeSession, digests: Digests, of_clusters: bool) -> Digests:
    """Send the keys once round the linking nodes, each of which applies its secret.

    They go in a secret order, since a row's place in its file may say something about the person.
    """
    ring, scalar = session.roster.linkers(of_clusters), fresh_secret()
    order = np.argsort(Stream(fresh_secret()).words(len(digests)))
    pieces = [bytes(as_bytes(digests[order[place]])) for place in slices(len(order), _PIECE_KEYS)]
    before, after = (ring[(ring.index(session.name) + step) % len(ring)] for step in (-1, 1))
    steps: list[Callable[[bytes], bytes]] = [
        diffie_hellman.to_points,
        *[partial(diffie_hellman.multiplied, scalar)] * len(ring),
    ]
    for number, step in enumerate(steps):
        pieces = _apply(step, pieces, partial(session.report, number, len(steps)))
        if number:
            roles = {peer: _pass_on(pieces if peer == after else []) for peer in (before, after)}
            pieces = converse(session.swap_turns, roles)[before]
    joined = b"".join(pieces)
    if len(joined) != diffie_hellman.POINT_BYTES * len(order):
        raise violation("some points did not come back")
    pseudonyms = np.empty_like(digests)
    pseudonyms[order] = np.frombuffer(joined, "<u8").reshape(-1, 4)[:, :2]
    return pseudonyms


def _apply(step: Callable[[bytes], bytes], pieces: Sequence[bytes], report: Callable[[float], None]) -> list[bytes]:
    pool, done = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)), []
    try:
        for piece in pool.map(step, pieces):
            done.append(piece)
            report(len(done) / len(pieces))
    finally:
        pool.shutdown(cancel_futures=True)
    return done


def _pass_on(pieces: Sequence[bytes]) -> Role[list[bytes]]:
    """Send some pieces and take the peer's. An empty piece ends each list."""
    for piece in (*pieces, b""):
        yield piece
    received = []
    while piece := (yield None):
        received.append(piece)
    return received
