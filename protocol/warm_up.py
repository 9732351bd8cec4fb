"""Set-up that libraries put off until first use, done at start so that the first job does not pay for it."""

import numpy as np

from protocol.codec import decode, decoder, encode
from protocol.heap import stock_heap
from protocol.masks import Keyring
from protocol.messages import Message, Note, Report, Share
from protocol.secure_sum import opening
from protocol.tokens import tokenize


def warm_up() -> None:
    for kind in (*Message.__subclasses__(), list[Note], Report):
        decoder(kind)
    keyring = Keyring("", b"")
    keyring.meet({"peer": keyring.public})
    keyring.seal("peer", (), b"")
    tokenize(np.zeros((1, 2), np.uint64), bytes(32))
    decode(encode(opening(1, 1)), Share)
    stock_heap()
