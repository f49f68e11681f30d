"""Sessions over HTTP: the operation catalog, the UI protocols and the client."""
