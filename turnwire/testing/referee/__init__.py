"""The referee: what each API refuses in a request.

It shares no code or table with the request builders, so that it can judge them. Where a rule is in doubt it is left
out, because a false finding is worse than a miss.
"""

from turnwire.testing.referee.review import RequestFinding
from turnwire.testing.referee.verdict import check_request

__all__ = ["RequestFinding", "check_request"]
