"""Set-up that libraries put off until first use, done at start so that the first job does not pay for it."""

from protocol.codec import decoder
from protocol.masks import Keyring
from protocol.messages import Message, Note


def warm_up() -> None:
    for kind in (*Message.__subclasses__(), list[Note]):
        decoder(kind)
    Keyring("", b"")
