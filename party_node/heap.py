"""Handing freed memory back to the system."""

import ctypes
import platform


def trim_heap() -> None:
    """glibc keeps what was freed between blocks still in use, and does so in each of its arenas."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
