"""The admins' pages for the nodes and the chain."""

import asyncio
import time
from dataclasses import replace

from fastapi import APIRouter, Response

from fedsem_coordinator.access.accounts import secret_hash
from fedsem_coordinator.pages.chain import ChainCheck
from fedsem_coordinator.pages.guard import PageRoute, redirect
from fedsem_coordinator.pages.visit import WAIT_SECONDS, AdminVisit, Visit

router = APIRouter(prefix="/admin", route_class=PageRoute)

_LOOK_SECONDS = 0.5


@router.get("/nodes")
async def show_nodes(visit: AdminVisit) -> Response:
    return visit.page("nodes.html", nodes=visit.service.nodes.health(), version=_nodes_version(visit))


@router.get("/nodes/progress")
async def await_nodes(visit: AdminVisit, seen: str = "") -> Response:
    """Answer the script's long poll with the table, once that has changed."""
    deadline = time.monotonic() + WAIT_SECONDS
    while (version := _nodes_version(visit)) == seen:
        if visit.service.stopping or time.monotonic() > deadline:
            return Response(status_code=204)
        await asyncio.sleep(_LOOK_SECONDS)
    return visit.page("node_table.html", nodes=visit.service.nodes.health(), version=version)


def _nodes_version(visit: Visit) -> str:
    shown = [replace(node, last_seen=None) if node.online else node for node in visit.service.nodes.health()]
    return secret_hash(repr(shown))[:16]


@router.get("/chain")
async def show_chain(visit: AdminVisit) -> Response:
    return visit.page("chain.html", head=visit.service.audit.status(), check=_check(visit))


@router.post("/chain")
async def verify_chain(visit: AdminVisit) -> Response:
    await visit.service.journal.write([visit.caller.event("verification-asked")])
    _check(visit).start()
    return redirect("/admin/chain")


@router.get("/chain/progress")
async def await_verification(visit: AdminVisit) -> Response:
    """Answer the script's long poll. Status 205 tells it to redraw the page, and 204 to ask again."""
    await _check(visit).wait(WAIT_SECONDS)
    return Response(status_code=204 if _check(visit).running else 205)


def _check(visit: Visit) -> ChainCheck:
    return visit.request.app.state.chain_check
