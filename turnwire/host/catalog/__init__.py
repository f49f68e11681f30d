"""The closed catalog: every operation, declared once. Routes, the OpenAPI document and the client are made from it."""

from turnwire.host.catalog import front_ends, service, sessions, turns
from turnwire.host.catalog.operation import AnyOperation

OPERATIONS: tuple[AnyOperation, ...] = (
    *service.OPERATIONS,
    *turns.OPERATIONS,
    *sessions.OPERATIONS,
    *front_ends.OPERATIONS,
)
