"""All that the log says was sent for one job or study, added up by kind and drawn by route."""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from fedsem_protocol.audit.chain import Entry
from fedsem_protocol.crypto.identity import COORDINATOR
from fedsem_protocol.wire.messages import Share

SUM = Share.kind

_MOST_ARCS = 300
_DOT_RADIUS = 14
_LEAST_RADIUS, _RADIUS_PER_NODE = 110, 4


@dataclass
class Flow:
    count: int = 0
    size: int = 0


class Traffic:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self.start: Entry | None = None
        """The first entry is the submission."""
        self.kinds: defaultdict[str, Flow] = defaultdict(Flow)
        self.routes: defaultdict[tuple[str, str, bool], Flow] = defaultdict(Flow)
        """The key is the sender, the receiver, and whether the messages are the secure sum's."""
        for entry in entries:
            self.start = self.start or entry
            if entry.signature:
                for flow in (self.kinds[entry.kind], self.routes[entry.sender, entry.receiver, entry.kind == SUM]):
                    flow.count += 1
                    flow.size += max(entry.size, 0)
        self.count = sum(flow.count for flow in self.kinds.values())
        self.size = sum(flow.size for flow in self.kinds.values())
        self.subject = "study" if self.start and self.start.kind.startswith("study") else "job"
        detail = self.start.detail if self.start else {}
        self.mode, self.study = str(detail.get("mode", "")), str(detail.get("study", ""))
        self.datasets = list(map(str, listed)) if isinstance(listed := detail.get("datasets"), list) else []
        named = [dataset.partition("/")[0] for dataset in self.datasets]
        self.parties = list(dict.fromkeys([COORDINATOR, *named, *(end for route in self.routes for end in route[:2])]))


@dataclass(frozen=True)
class Arc:
    sender: str
    receiver: str
    is_sum: bool
    size: int
    path: str
    width: float


@dataclass(frozen=True)
class Topology:
    """Coordinates are relative to the picture's centre."""

    radius: float
    places: dict[str, tuple[float, float]]
    arcs: list[Arc]


def topology(traffic: Traffic) -> Topology:
    """Place the parties in a ring or a star, with an arc for each route. Of very many, the largest are drawn."""
    around = traffic.parties if traffic.mode == "ring" else traffic.parties[1:]
    radius = max(_LEAST_RADIUS, _RADIUS_PER_NODE * len(around))
    places = {COORDINATOR: 0j}
    for number, party in enumerate(around):
        places[party] = cmath.rect(radius, math.tau * (number / len(around) - 0.25))
    routes = sorted(traffic.routes.items(), key=lambda route: (route[0][2], route[1].size))[-_MOST_ARCS:]
    largest = max((flow.size for _, flow in routes), default=0) or 1
    arcs = [
        Arc(
            sender,
            receiver,
            is_sum,
            flow.size,
            _arc(places[sender], places[receiver], 0.28 if is_sum else 0.1),
            round(0.75 + 4 * math.sqrt(flow.size / largest), 1),
        )
        for (sender, receiver, is_sum), flow in routes
    ]
    return Topology(radius, {party: (round(at.real, 1), round(at.imag, 1)) for party, at in places.items()}, arcs)


def _arc(start: complex, end: complex, bend: float) -> str:
    """Bend to the left, so that the way back is apart, and run from the edge of one party's dot to the other's."""
    middle = (start + end) / 2 - (end - start) * bend * 1j
    start, end = (tip + cmath.rect(_DOT_RADIUS, cmath.phase(middle - tip)) for tip in (start, end))
    return "M{} Q{} {}".format(*(f"{point.real:.1f} {point.imag:.1f}" for point in (start, middle, end)))
