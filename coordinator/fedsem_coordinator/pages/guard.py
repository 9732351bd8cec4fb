"""Every page accepts only our own forms, shows refusals as pages, and sets strict security headers."""

import hmac
from collections.abc import Callable, Coroutine
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute

from fedsem_base.errors import FedsemError, RefusedError
from fedsem_coordinator.pages.sessions import Cookies
from fedsem_coordinator.pages.visit import Visit
from fedsem_coordinator.problems import STATUS_HEADERS, invalid_input, problem_of
from fedsem_reporting.site import PAGE_HEADERS


class PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                if request.method == "POST":
                    await _require_own_form(request)
                    await _require_author(request)
                response = await handle(request)
            except RequestValidationError as error:
                response = await _refusal(request, invalid_input(error.errors()))
            except FedsemError as error:
                response = await _refusal(request, error)
            response.headers.update(PAGE_HEADERS)
            return response

        return guarded


def redirect(path: str) -> Response:
    return RedirectResponse(path, 303)


def attachment(content: bytes, name: str) -> Response:
    """Send a file. Its name must hold only an existing id, a known table's name, and letters and digits."""
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type="application/octet-stream")


async def _require_own_form(request: Request) -> None:
    given = str((await request.form(max_files=0)).get("form_token"))
    from_here = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (from_here and hmac.compare_digest(given.encode(), Cookies.of(request).form_token.encode())):
        raise RefusedError(
            "stale-form",
            "The form is out of date, or came from another site. Go back, reload the page and try again. "
            "The pages need cookies, and HTTPS unless they are on this machine.",
        )


async def _require_author(request: Request) -> None:
    """An editor may be left open while someone else signs in. Its draft must not become theirs."""
    author, person = (await request.form()).get("author"), Visit.of(request).person
    if author and person and author != person.name:
        raise RefusedError("bad-token", "Someone else has signed in at this browser. Sign in again.")


def refusal_page(request: Request, error: FedsemError) -> Response:
    problem = problem_of(error)
    response = Visit.of(request).page("refusal.html", problem.status, problem=problem)
    response.headers.update(PAGE_HEADERS | STATUS_HEADERS.get(problem.status, {}))
    return response


def sign_in_page(visit: Visit, next: str, draft: str = "", error: FedsemError | None = None) -> Response:
    page = visit.page("sign_in.html", 403 if error else 200, next=next, draft=draft, error=error)
    return visit.cookies.mark_browser(page)


async def _refusal(request: Request, error: FedsemError) -> Response:
    visit = Visit.of(request)
    if visit.person and error.code == "wrong-role":
        await visit.service.refusals.of_request(visit.person, request.url.path, error)
    if problem_of(error).status != 401:
        return refusal_page(request, error)
    if request.method == "GET":
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
        return redirect(f"/sign-in?{urlencode({'next': wanted})}")
    form = await request.form()
    # A draft travels through the sign-in form, since nobody is known to keep it for.
    if "editor" in form and not request.url.path.endswith("/check"):
        return sign_in_page(visit, str(form["editor"]), urlencode(form.multi_items()))
    return redirect("/sign-in")
