"""Reading a database's URL, as libpq, Prisma, SQLAlchemy, JDBC and node-postgres write it."""

import os
import re
import ssl
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

import certifi

from turnwire.runtime.database import Unusable, logger

CONNECT_SECONDS = 10
MAX_CONNECTIONS = 10

_FOR_THE_DRIVER = re.compile(
    "host|port|dbname|database|user|password|passfile|service|application_name|options|target_session_attrs|krbsrvname"
    "|gsslib|ssl(mode|cert|key|rootcert|crl|password|negotiation|_m(in|ax)_protocol_version)"
)
_IGNORED = re.compile(
    "keepalives.*|tcp_user_timeout|load_balance_hosts|fallback_application_name|client_encoding|sslsni|sslcompression"
    "|(pool|socket|command)_timeout|(prepared_)?statement_cache_size|max_(idle_)?connection_lifetime"
    "|pool_(max|min)_conns|pool_mode|prepare_?threshold|uselibpqcompat|supa|workaround",
    re.IGNORECASE,
)
"""They tune another client, or label the URL. None says where the data is, or how well it is guarded."""
_SSL_MODES = {"true": "require", "1": "require", "no-verify": "require", "false": "disable", "0": "disable"}
_SETTING = re.compile(r"(?:^|\s)(?:-c\s*|--)([\w.-]+)=((?:\\.|\S)*)")


class Address(NamedTuple):
    urls: list[str]
    """One for each host, with only the parameters that the driver knows."""
    settings: dict[str, str]
    """The server's settings. They are set after connecting, since a pooler refuses them before."""
    timeout: float
    """For connecting to one host."""
    pooled: bool
    """The URL says that it leads to a pooler in transaction mode."""
    connections: int
    """The most that a process should make."""


def parse_url(url: str) -> Address:
    try:
        return _parse(url)
    except ValueError:
        raise malformed() from None


def malformed() -> Unusable:
    """The driver's own words are left out, since they quote the URL."""
    return Unusable(
        "The database's URL is malformed, or has an option that is not valid. Its form is"
        " postgresql://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, with any @ / ? # in the password percent-encoded."
    )


def _parse(url: str) -> Address:
    scheme, _, rest = url.partition("://")
    authority, tail = re.split("(?=[/?#]|$)", rest, maxsplit=1)
    login, at, hosts = authority.rpartition("@")
    parts = urlsplit(f"//host{tail}")
    # Part of a password would be taken for a host or a database, and be quoted in errors. Azure's users do have an @.
    if scheme == url or ":" in scheme or re.search(r":.*[@\[\]]", login) or "@" in parts.path or parts.fragment:
        raise ValueError
    pairs = parse_qsl(parts.query, strict_parsing=True)
    query = {name: value for name, value in pairs if not _IGNORED.fullmatch(name)}
    if not hosts and "host" in query:  # SQLAlchemy repeats it for each host.
        query["host"] = ",".join(value for name, value in pairs if name == "host")
    timeout = float(query.pop("connect_timeout", "") or os.environ.get("PGCONNECT_TIMEOUT") or 0)
    connections = min(int(query.pop("connection_limit", "") or 0) or MAX_CONNECTIONS, MAX_CONNECTIONS)
    pooled = query.pop("pgbouncer", "").lower() == "true"
    _choose_tls(query, hosts)
    settings = _take_settings(query)
    start = f"postgresql://{login.replace('@', '%40')}{at}"
    passes = [query]
    if query.get("target_session_attrs") == "prefer-standby":  # Given one host at a time, the driver would take any.
        passes.insert(0, query | {"target_session_attrs": "standby"})
    places = _places(hosts, query)
    urls = [f"{start}{host}{parts.path}?{urlencode(each | place)}" for each in passes for host, place in places]
    return Address(urls, settings, timeout if timeout > 0 else CONNECT_SECONDS, pooled, connections)


def _places(hosts: str, query: dict[str, str]) -> list[tuple[str, dict[str, str]]]:
    """Each host, either as the URL's authority or as parameters."""
    if hosts or "host" not in query:
        return [(host, {}) for host in hosts.split(",")]
    names, ports = query["host"].split(","), query.get("port", "").split(",")
    pairs = zip(names, ports * len(names) if len(ports) == 1 else ports, strict=True)
    return [("", {"host": name, "port": port} if port else {"host": name}) for name, port in pairs]


def _take_settings(query: dict[str, str]) -> dict[str, str]:
    """Remove what is not the driver's. The server refuses by name any that is no setting of its own."""
    options = query.pop("options", "")
    settings = {name.replace("-", "_"): re.sub(r"\\(.)", r"\1", value) for name, value in _SETTING.findall(options)}
    if routing := _SETTING.sub("", options).strip():  # Such as Neon's `endpoint=ID`, which its proxy reads.
        query["options"] = routing
    if schema := query.pop("schema", None):
        settings["search_path"] = '"' + schema.replace('"', '""') + '"'
    if path := query.pop("currentSchema", None):
        settings["search_path"] = path
    return settings | {name: query.pop(name) for name in list(query) if not _FOR_THE_DRIVER.fullmatch(name)}


def _choose_tls(query: dict[str, str], hosts: str) -> None:
    if query.pop("gssencmode", None) == "require":
        raise Unusable("The database's URL has gssencmode=require, which the driver cannot do. Use sslmode instead.")
    flag = query.pop("ssl", None)
    mode = query.get("sslmode", flag) or os.environ.get("PGSSLMODE", "")
    mode = _SSL_MODES.get(mode.lower(), mode)
    roots = query.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    binding = query.pop("channel_binding", None) == "require"
    # The driver has no channel binding. A checked certificate also proves the server, and Neon's is a public one.
    if (
        query.pop("sslaccept", None) == "strict"
        or roots == "system"
        or (binding and re.search(r"\.neon\.tech(:\d+)?$", hosts))
    ):
        mode = "verify-full"
    if binding and not mode.startswith("verify"):
        logger.warning("The driver cannot do channel_binding=require. To prove the server, use sslmode=verify-full.")
    if mode:
        query["sslmode"] = mode
    own_roots = roots or "service" in query or Path(os.path.expanduser("~/.postgresql/root.crt")).exists()
    if mode == "verify-ca" and not own_roots:
        raise Unusable("The database's URL has sslmode=verify-ca, so it needs sslrootcert=FILE as well.")
    for name in ("sslrootcert", "sslcert", "sslkey"):
        if query.get(name, "system") != "system" and not Path(query[name]).exists():
            raise Unusable(f"The file that the database's URL gives as {name} does not exist.")
    if roots == "system" or (mode == "verify-full" and not own_roots):
        query["sslrootcert"] = ssl.get_default_verify_paths().cafile or certifi.where()
