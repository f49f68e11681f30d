"""Files that hold whole HTTP exchanges. Of a request, only its method, host and path are ever shown."""
