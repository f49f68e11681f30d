"""What each operation does. A handler keeps nothing: all that is true of a session is in the store."""

from turnwire.host.handlers import front_ends, service, sessions, turns

HANDLERS = (*service.handles, *turns.handles, *sessions.handles, *front_ends.handles)
