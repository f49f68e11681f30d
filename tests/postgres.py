"""A throwaway PostgreSQL cluster, made from the system's binaries, for tests and benchmarks."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from functools import cache
from pathlib import Path

PASSWORD = "hunter2-hush"


@cache
def binaries():
    """The folder that holds `initdb`, or None if there is none."""
    if not shutil.which("pg_config"):
        return None
    folder = Path(subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True).stdout.strip())
    return folder if (folder / "initdb").exists() else None


class Cluster:
    """It listens on a free loopback port, where it wants a password, and on a socket in its own folder."""

    def __init__(self, *, parent=None, **settings):
        assert binaries(), "PostgreSQL is not installed: `pg_config --bindir` must name a folder with initdb."
        self.folder = Path(tempfile.mkdtemp(prefix="turnwire-pg-", dir=parent))
        self._settings = settings
        self._numbers = itertools.count()
        # PostgreSQL refuses to run as root.
        self._user = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://turnwire:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.socket_url = f"postgresql:///postgres?host={self.folder}&port={self.port}&user=turnwire"

    def __enter__(self):
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, "postgres")
        access = "--username=turnwire", "--pwfile=password", "--auth-local=trust", "--auth-host=md5"
        self._run("initdb", "--no-sync", "--encoding=UTF8", "--locale=C", *access)
        places = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": self.folder}
        with (self.folder / "data" / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in (places | self._settings).items())
        self.start()
        return self

    def __exit__(self, *exc_info):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def crash(self):
        """Stop with no checkpoint, so that the next start has to recover from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_location(self):
        """The URL of an empty schema, which is far quicker to make than a database."""
        schema = f"store{next(self._numbers)}"
        self.sql(f"CREATE SCHEMA {schema}")
        return f"{self.url}?search_path={schema}"

    def sql(self, statement):
        self._run("psql", "--no-psqlrc", "--command", statement, self.socket_url)

    def _run(self, program, *arguments):
        command, env = [binaries() / program, *arguments], {"PGDATA": str(self.folder / "data"), "LC_ALL": "C"}
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, **self._user)
        assert done.returncode == 0, done.stdout + done.stderr


async def query(url, sql, *args):
    """One statement, on a connection of its own."""
    import asyncpg

    connection = await asyncpg.connect(url)
    try:
        return [tuple(row) for row in await connection.fetch(sql, *args)]
    finally:
        await connection.close()


async def end_lease(location, pid):
    """Spare a test the wait for a dead process's lease to run out. On SQLite there is none."""
    if location.startswith("postgresql:") and (await query(location, "SELECT to_regclass('turnwire_leases')"))[0][0]:
        await query(location, "UPDATE turnwire_leases SET expires = 0 WHERE name LIKE $1", f"turnwire-{pid}-%")
