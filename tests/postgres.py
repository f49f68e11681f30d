"""A throwaway PostgreSQL cluster, made from the system's binaries, for tests and benchmarks."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def url_at(*ports):
    return f"postgresql://turnwire:{PASSWORD}@{','.join(f'127.0.0.1:{port}' for port in ports)}/postgres"


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "The cluster did not get there in a minute."
        time.sleep(0.02)


class Cluster:
    """It listens on a free loopback port, where it wants a password, and on a socket in its own folder.

    With `primary`, it is that cluster's asynchronous standby.
    """

    def __init__(self, *, parent=None, primary=None, **settings):
        assert binaries(), "PostgreSQL is not installed: `pg_config --bindir` must name a folder with initdb."
        self.folder = Path(tempfile.mkdtemp(prefix="turnwire-pg-", dir=parent))
        self._primary = primary
        self._settings = settings
        self._numbers = itertools.count()
        # PostgreSQL refuses to run as root.
        self._user = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}
        self.port = free_port()
        self.url = url_at(self.port)
        self.socket_url = f"postgresql:///postgres?host={self.folder}&port={self.port}&user=turnwire"

    def __enter__(self):
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, "postgres")
        if self._primary:
            self.follow(self._primary)
            return self
        access = "--username=turnwire", "--pwfile=password", "--auth-local=trust", "--auth-host=md5"
        self._run("initdb", "--no-sync", "--encoding=UTF8", "--locale=C", *access)
        self._configure()
        self.start()
        return self

    def __exit__(self, *exc_info):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder)

    def start(self, *, hidden=False):
        """A `hidden` server listens on its socket alone."""
        self._run("pg_ctl", "start", "--wait", "--log=log", *(["--options=-h ''"] if hidden else []))

    def crash(self):
        """Stop with no checkpoint, so that the next start has to recover from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def follow(self, primary):
        """Drop all data, and start as a standby of `primary`. This server must not be running."""
        self._primary = primary
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        self._run("pg_basebackup", "-D", "data", "-R", "--checkpoint=fast", "--no-sync", "-d", primary.socket_url)
        self._configure()
        self.start()

    def fall_behind(self):
        """On a standby: take what the primary has now, and no more."""
        position = self._primary.sql("SELECT pg_current_wal_flush_lsn()")
        wait_for(lambda: self.sql(f"SELECT pg_last_wal_replay_lsn() >= '{position}'") == "t")
        self.configure("primary_conninfo", "")
        wait_for(lambda: self.sql("SELECT count(*) FROM pg_stat_wal_receiver") == "0")

    def promote(self):
        self.sql("SELECT pg_promote()")

    def demote(self):
        """Hand the standby every commit, and come back read-only."""
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")
        (self.folder / "data" / "standby.signal").touch()
        self.configure("primary_conninfo", "", running=False)
        self.start()

    def configure(self, name, value, *, running=True):
        with (self.folder / "data" / "postgresql.auto.conf").open("a") as file:
            file.write(f"{name} = '{value}'\n")
        if running:
            self._run("pg_ctl", "reload")

    @contextmanager
    def pooler(self, mode, **settings):
        """PgBouncer in front of this server. Gives its port."""
        program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
        assert program, "PgBouncer is not installed."
        port = free_port()
        settings |= {"pool_mode": mode, "listen_addr": "127.0.0.1", "listen_port": port, "auth_file": "users"}
        lines = [f"{name} = {value}" for name, value in settings.items()]
        head = ["[databases]", f"postgres = host=127.0.0.1 port={self.port}", "[pgbouncer]", "unix_socket_dir ="]
        (self.folder / "users").write_text(f'"turnwire" "{PASSWORD}"\n')
        (self.folder / "pooler.ini").write_text("\n".join([*head, *lines, ""]))

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        with subprocess.Popen([program, "-q", "pooler.ini"], cwd=self.folder, env={}, **self._user) as process:
            try:
                wait_for(listens)
                yield port
            finally:
                process.kill()

    def new_location(self):
        """The URL of an empty schema, which is far quicker to make than a database."""
        schema = f"store{next(self._numbers)}"
        self.sql(f"CREATE SCHEMA {schema}")
        return f"{self.url}?search_path={schema}"

    def sql(self, statement):
        return self._run("psql", "--no-psqlrc", "-At", "--command", statement, self.socket_url).strip()

    def _configure(self):
        places = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": self.folder}
        with (self.folder / "data" / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in (places | self._settings).items())

    def _run(self, program, *arguments):
        command, env = [binaries() / program, *arguments], {"PGDATA": str(self.folder / "data"), "LC_ALL": "C"}
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, **self._user)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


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
