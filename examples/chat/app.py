"""The backend of the chat. Each user has their own sessions, and a refund waits for their approval."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.staticfiles import StaticFiles

import turnwire as tw
from turnwire.host import Access, Host


@tw.tool(read_only=True)
def find_order(order: str) -> dict[str, object]:
    """Look up an order by its id, such as A7."""
    return {"order": order, "item": "Umbrella", "price": 20}


@tw.tool(approval="Refund this order?")
def refund(order: str, call: tw.Call) -> dict[str, object]:
    """Refund an order."""
    return {"order": order, "refunded_to": call.context}


def user(access: Access) -> str | None:
    """The page sets this cookie to any name that is typed. Use your own sign-in here."""
    return access.request.cookies.get("user")


def make_app(model: tw.Provider | str, database: str, page: Path) -> Starlette:
    agent = tw.Agent(model, tools=[find_order, refund], system="You help a shop's customers with their orders.")
    host = Host(
        tw.Runtime(database, agent),
        authorize=lambda access: True,  # In place of a token. `owner` refuses whoever is not signed in.
        owner=user,
        context=user,
        if_busy="interrupt",
    )
    app = Starlette()
    host.mount(app, "/api")
    app.mount("/", StaticFiles(directory=page, html=True))
    return app
