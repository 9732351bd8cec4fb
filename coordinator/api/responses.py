"""Answers that are encoded already, and so skip FastAPI's validation."""

import msgspec
from starlette.responses import Response

from coordinator.problems import problem_of
from estimation.errors import FedsemError

PROBLEM_TYPE = "application/problem+json"

_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}


def json_response(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def problem_response(error: FedsemError) -> Response:
    problem = problem_of(error)
    return Response(msgspec.json.encode(problem), problem.status, _ADVICE.get(problem.status), PROBLEM_TYPE)
