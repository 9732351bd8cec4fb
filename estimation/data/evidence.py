"""The one interface through which estimation sees data. A local table and a federation both implement it."""

from collections.abc import Sequence
from typing import Protocol

from estimation.data.census import Census
from estimation.data.higher import HigherQuery
from estimation.data.queries import Answer, GramQuery

Query = GramQuery | HigherQuery


class Evidence(Protocol):
    @property
    def census(self) -> Census: ...

    def ask(self, queries: Sequence[Query]) -> list[Answer]:
        """The answers, in order. In a federation each call is one round, however many queries it carries."""
        ...
