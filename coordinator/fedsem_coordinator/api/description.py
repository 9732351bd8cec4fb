"""The parts of the OpenAPI document that FastAPI cannot see: the answers, problems and the nodes' routes."""

from collections.abc import Iterator
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from fedsem_coordinator.api.responses import PROBLEM_TYPE
from fedsem_protocol.wire import transport

_REFERENCE = "#/components/schemas/{name}"
_PLACE = "x-answer"

_answer_types: list[Any] = []

_NODE_ROUTES = {
    transport.ENROL: (transport.Enrolment, transport.Enrolled),
    transport.CONNECT: (transport.Greeting, transport.Welcome),
    transport.PEERS: (None, transport.Peers),
    transport.ROTATE: (transport.Rotation, transport.Peers),
    transport.STUDIES: (transport.StudySync, transport.StudyNews),
    transport.POLL: (transport.Poll, transport.Work),
    transport.EXCHANGE: (transport.Exchange, transport.Delivery),
}


def struct_answer(struct: type, media_type: str = "application/json") -> dict[str, Any]:
    return {"content": {media_type: {"schema": {"$ref": _REFERENCE.format(name=struct.__name__)}}}}


def json_answer(kind: Any) -> dict[str, Any]:
    """Name the type of an answer that is already encoded, for `describe` to fill in.

    Given as a `response_model`, it would make the first request build a large validator that nothing uses.
    """
    _answer_types.append(kind)
    return {"content": {"application/json": {"schema": {_PLACE: len(_answer_types) - 1}}}}


def problem_answers() -> dict[int | str, dict[str, Any]]:
    content = struct_answer(transport.Problem, PROBLEM_TYPE)
    return {"4XX": {"description": "Refused", **content}, "5XX": {"description": "Unavailable or failed", **content}}


def describe(app: FastAPI, *structs: type) -> dict[str, Any]:
    """Build the OpenAPI document. `structs` are the types that routes name with `struct_answer`."""
    document = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    bodies = [struct for pair in _NODE_ROUTES.values() for struct in pair if struct]
    _, schemas = msgspec.json.schema_components([transport.Problem, *structs, *bodies], ref_template=_REFERENCE)
    for schema in _objects(schemas):
        _anchor_portably(schema)
    answers, parts = TypeAdapter.json_schemas(
        [(place, "serialization", TypeAdapter(kind)) for place, kind in enumerate(_answer_types)],
        ref_template=_REFERENCE.format(name="{model}"),
    )
    for schema in [each for each in _objects(document["paths"]) if _PLACE in each]:
        schema |= answers[schema.pop(_PLACE), "serialization"]
    document["components"]["schemas"] |= schemas | parts["$defs"]
    document["paths"] |= {route: {"post": _node_operation(route, *pair)} for route, pair in _NODE_ROUTES.items()}
    return document


def _node_operation(route: str, body: type | None, answer: type) -> dict[str, Any]:
    name = route.rpartition("/")[2]
    operation = {
        "tags": ["node"],
        "operationId": f"node_{name}",
        "summary": name.capitalize(),
        "security": [] if route == transport.ENROL else [{"token": []}],
        "responses": {"200": {"description": "Done", **struct_answer(answer, transport.MEDIA_TYPE)}}
        | problem_answers(),
    }
    if body is None:
        return operation
    # The body is described as bytes, which any OpenAPI tool can send. The routes accept either media type.
    schema = {"type": "string", "format": "binary", "contentMediaType": transport.MEDIA_TYPE}
    schema_with_content = schema | {"contentSchema": {"$ref": _REFERENCE.format(name=body.__name__)}}
    content = {"application/octet-stream": {"schema": schema_with_content}}
    return operation | {"requestBody": {"required": True, "content": content}}


def _anchor_portably(schema: dict[str, Any]) -> None:
    r"""Replace Python's \A and \Z, which JSON Schema's patterns lack."""
    if "pattern" in schema:
        schema["pattern"] = schema["pattern"].replace(r"\A", "^").replace(r"\Z", "$")


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(part)
