"""What clients may do only if the application allows it."""

from typing import Literal

Permission = Literal["details", "context", "history", "urls", "export", "import", "release"]

PERMISSIONS: dict[Permission, str] = {
    "details": "see native data, notices and the text of errors",
    "context": "set a turn's context",
    "history": "supply a history",
    "urls": "attach a file by its URL",
    "export": "export a session",
    "import": "import a session",
    "release": "release a quarantine",
}
