"""Set-up that libraries put off until first use, done at start so that the first job does not pay for it."""

import ctypes
import platform

from protocol.codec import decoder
from protocol.masks import Keyring
from protocol.messages import Message, Note, Report

_KEPT_BYTES = 2**23
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def reuse_memory() -> None:
    """Call it before any thread starts.

    Left alone, glibc hands each chunk's memory back to the system and faults it in again, which slows every
    job; and what one job's thread has freed, another's cannot use.
    """
    if platform.libc_ver()[0] == "glibc":
        settings = {_M_ARENA_MAX: 1, _M_MMAP_THRESHOLD: 2 * _KEPT_BYTES, _M_TRIM_THRESHOLD: 4 * _KEPT_BYTES}
        for setting, value in settings.items():
            ctypes.CDLL(None).mallopt(setting, value)


def warm_up() -> None:
    for kind in (*Message.__subclasses__(), list[Note], Report):
        decoder(kind)
    Keyring("", b"")
    bytearray(b"1") * _KEPT_BYTES  # pages that the allocator now has at hand
