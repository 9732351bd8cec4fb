"""The code in the documents, and a shell in which it finds this fedsem."""

import os
import re
import sys
import textwrap
from pathlib import Path


def code_blocks(text):
    """Each fenced block's language and code."""
    blocks = re.findall(r"^ *```(\w*)\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)
    return [(language, textwrap.dedent(code)) for language, code in blocks]


def prepare_shell(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
