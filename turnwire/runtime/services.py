"""What the turns and the sweeper of one runtime share."""

from dataclasses import dataclass

from turnwire.runtime.database import Database
from turnwire.runtime.histories import Histories
from turnwire.runtime.hooks import Hooks
from turnwire.runtime.transactions.callbacks import Callbacks
from turnwire.runtime.work import Work


@dataclass(frozen=True)
class Services:
    database: Database
    work: Work
    callbacks: Callbacks
    hooks: Hooks
    histories: Histories
