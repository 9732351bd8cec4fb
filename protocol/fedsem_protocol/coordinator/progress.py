"""How a running job reports where it is."""

from collections.abc import Sequence
from typing import Protocol


class Progress(Protocol):
    def started(self, round: int, purpose: str) -> None:
        """A round has been put to every node."""
        ...

    def advanced(self, percent: int) -> None:
        """The slowest node has done this much of a long round."""
        ...

    def answered(self, node: str) -> None:
        """A node has done its part of the round, which also ends its hold."""
        ...

    def held(self, node: str, rules: Sequence[str]) -> None:
        """A node waits for its custodian or, if there are no rules, has its answer and works on."""
        ...
