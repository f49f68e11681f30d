"""Deleting a session: first the intent, then as many commits as the cleanup takes."""

from functools import partial

from turnwire.runtime.database import Database
from turnwire.runtime.transactions import upkeep
from turnwire.runtime.transactions.callbacks import Callbacks


async def delete(database: Database, callbacks: Callbacks, session: str, idle_for: float | None = None) -> None:
    if await database.write(session, partial(upkeep.begin_deletion, idle_for=idle_for)):
        await finish(database, callbacks, session)


async def finish(database: Database, callbacks: Callbacks, session: str) -> None:
    """This does nothing to a session whose deletion has not begun, such as a new one with the same id."""
    database.feed.announce(session)
    while await database.write(session, partial(upkeep.clean_up, callbacks=callbacks)):
        pass
