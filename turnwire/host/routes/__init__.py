"""The closed catalog: every operation, declared once on its handler.

The routes, the OpenAPI document and the client are made from it. A handler keeps nothing: all that is true of a session
is in the store.
"""
