"""The shared database: any number of hosts, each with a lease, and a lock for each session."""
