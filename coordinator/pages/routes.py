"""Adding the pages to the application."""

from fastapi import FastAPI

from coordinator.pages import assets, catalog, editor, jobs, oversight, results, sign_in
from coordinator.pages.chain import ChainCheck
from coordinator.pages.sessions import Sessions
from coordinator.service import Service


def add_pages(app: FastAPI, service: Service) -> None:
    app.state.sessions, app.state.chain_check = Sessions(service.accounts), ChainCheck(service.audit)
    for pages in (assets, sign_in, catalog, editor, jobs, results, oversight):
        app.include_router(pages.router, include_in_schema=False)
