"""The stylesheet, the scripts and the icon."""

import hashlib
from functools import cache
from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response

from fedsem_reporting.site import ASSET_TYPES, page_asset

router = APIRouter()

_SCRIPTS = {"pages.js": ("pages.js",), "drafts.js": ("form.js", "drafts.js")}
"""A script's parts are joined here, since an import could not name the version that it needs."""

_TYPES = ASSET_TYPES | dict.fromkeys(_SCRIPTS, "text/javascript")


@router.get("/static/{name}")
async def read_asset(name: str) -> Response:
    if name not in _TYPES:
        raise HTTPException(404)
    return Response(_content(name), headers={"Cache-Control": "max-age=31536000, immutable"}, media_type=_TYPES[name])


@cache
def asset_url(name: str) -> str:
    """Return a URL that changes with the content, so that browsers may cache the file for good."""
    return f"/static/{name}?v={hashlib.sha256(_content(name)).hexdigest()[:12]}"


@cache
def _content(name: str) -> bytes:
    if name in ASSET_TYPES:
        return page_asset(name)
    return b"\n".join((files("fedsem_coordinator.pages") / "static" / part).read_bytes() for part in _SCRIPTS[name])
