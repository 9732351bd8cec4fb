"""What libraries build on first use, built at start so that the first job does not wait for it."""

from starlette.types import ASGIApp, Message, Scope

from coordinator.jobs.request import StudyRequest
from estimation.data.local import LocalEvidence
from estimation.data.table import Table
from estimation.simulate import simulate

_MODEL = "f =~ a + b + c + d"


def prepare_fitting() -> None:
    study, drawn = StudyRequest(model=_MODEL).study(), simulate(_MODEL, 50, seed=1)
    study.run(LocalEvidence(Table(tuple(drawn.names), drawn.values), study.needs))


async def prepare_routes(app: ASGIApp) -> None:
    """A job's requests, from nobody. They pass no gate, so their refusals are neither counted nor logged."""

    async def receive() -> Message:
        return {"type": "http.request"}

    async def send(_: Message) -> None:
        pass

    anonymous: Scope = {"type": "http", "query_string": b"", "headers": [], "caller": None}
    for method, path in (("POST", "/v1/jobs"), ("GET", "/v1/jobs/id"), ("GET", "/v1/jobs/id/result")):
        await app({**anonymous, "method": method, "path": path}, receive, send)
