"""What a CLI must not get: the store, the host's credentials and other vendors' keys."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path
from urllib.parse import quote, unquote

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|COOKIE)(_|$)", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"[^\s{\[=]+=")
"""In a prompt or in JSON, what follows `key=` is the rest of the text and not a value."""
_VARIABLE = re.compile(r"""\b([A-Z][A-Z\d_]*)=["']?([^\s"';]+)""")
_HOSTS_OWN = re.compile(
    r"TURNWIRE_(TOKEN|DB)|PG(PASS|SSLKEY|SSLPASSWORD|SERVICE).*|(PG|POSTGRES(QL)?|DB|DATABASE)_(PASS.*|PWD)"
)
"""With these, a command that the model runs could approve its own calls, or read every session."""
_PASSWORD = re.compile(
    r"postgres[\w+]{0,20}://[^:/@]*:([^@]+)@|(?:\A|[?&;\s])(?:password|pwd)\s*=\s*(?:'([^']+)'|([^&;\s]+))",
    re.IGNORECASE,
)
_VENDORS = (
    "AI21|AI_GATEWAY|ANTHROPIC|ANYSCALE|ARK|AZURE(_AI|_OPENAI)?|BASETEN|BEDROCK|CEREBRAS|CLAUDE(_CODE)?|CO|CODEX|"
    "COHERE|DASHSCOPE|DEEP_?INFRA|DEEP_?SEEK|ELEVEN_?LABS|FIREWORKS(_AI)?|GEMINI|GOOGLE(_GENERATIVE_AI|_GENAI)?|GROK|"
    "GROQ|HELICONE|HF|HUGGING_?FACE(_?HUB)?|HYPERBOLIC|KIMI|LITELLM|LLAMA|LLM|MINIMAX|MISTRAL|MOONSHOT(AI)?|NEBIUS|"
    "NOVITA|NVIDIA(_NIM)?|OLLAMA|OPEN_?AI|OPEN_?ROUTER|PERPLEXITY(AI)?|PORTKEY|PPLX|QWEN|REPLICATE|SAMBANOVA|"
    "SILICONFLOW|TOGETHER(_?AI)?|VLLM|VOYAGE|WATSONX|XAI|ZAI|ZHIPU(AI)?"
)
_MODEL_KEY = re.compile(rf"(?:\w+?_)??(({_VENDORS})_(\w+_)?((API)?(KEY|TOKEN)S?|HEADERS)(_\w+)?)", re.IGNORECASE)
"""Its first group is the name from the vendor on, without a prefix such as `MY_`."""
_BEDROCK_KEYS = ("AWS_BEARER_TOKEN_BEDROCK", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_SQLITE_PAGE = 512
"""A database's size is a multiple of this. Opening one to read its header could drop this process's locks on it."""

_stores: set[Path] = set()
_credentials: set[str] = set()


def hide_store(location: str | os.PathLike[str]) -> None:
    """Keep a store from every CLI that this process starts: a file by its path, a server by its password."""
    name = os.fspath(location)
    if "://" in name:
        _credentials.update(_passwords(name), filter(None, [os.environ.get("PGPASSWORD")]))
        name = os.environ.get("PGPASSFILE") or os.path.expanduser("~/.pgpass")
    _stores.add(Path(os.path.realpath(name)))


def hide_token(token: str) -> None:
    """Keep a host's token from every CLI that this process starts, whichever variable holds it."""
    _credentials.add(token)


def store_in(folder: str) -> Path | None:
    """A store's file that a CLI working in the folder would read without asking."""
    ours = (file for file in private_files() if file.is_relative_to(folder))
    return next(chain(ours, _stores_near(folder)), None)


def _stores_near(folder: str) -> Iterator[Path]:
    """Any process's stores, by the file that each elects its executor with. A deeper search would delay every turn."""
    for pattern in ("*-executor", "*/*-executor"):
        for name in glob.iglob(pattern, root_dir=folder, include_hidden=True):
            store = Path(os.path.realpath(Path(folder, name.removesuffix("-executor"))))
            with suppress(OSError):
                if store.is_relative_to(folder) and store.is_file() and store.stat().st_size % _SQLITE_PAGE == 0:
                    yield store


def has_store() -> bool:
    """This process keeps sessions, so a CLI's own copy of one conversation must be kept from the others."""
    return bool(_stores)


def has_secrets() -> bool:
    """This process has a store or a token, which its command line or its environment may name."""
    return bool(_stores or _credentials)


def private_files() -> list[Path]:
    """The files through which a command could read this process's stores."""
    files = [Path(f"{store}{suffix}") for store in tuple(_stores) for suffix in ("", "-wal")]
    return [file for file in files if os.path.isfile(file)]


def inheritable(env: Mapping[str, str], own: tuple[str, ...]) -> dict[str, str]:
    """The variables that a CLI may inherit. Those of its own vendor start with one of `own`."""
    return {
        name: value
        for name, value in env.items()
        if not (_HOSTS_OWN.fullmatch(name) or _is_foreign_key(name, value, own) or _holds_credential(name, value))
    }


def bedrock_keys() -> dict[str, str]:
    """This process's AWS credentials, for a CLI whose own model is on Bedrock."""
    return {name: os.environ[name] for name in _BEDROCK_KEYS if name in os.environ}


def _is_foreign_key(name: str, value: str, own: tuple[str, ...]) -> bool:
    key = _MODEL_KEY.fullmatch(name)
    return name in _BEDROCK_KEYS or bool(key and not key[1].upper().startswith(own) and not value.isdecimal())


def _holds_credential(name: str, value: str) -> bool:
    """A short credential, such as `postgres`, counts only as a whole value: PATH may hold the same word."""
    return any(_passwords(value)) or any(
        form in value if len(known) >= 12 else form == value.strip() and name not in ("USER", "LOGNAME")
        for known in tuple(_credentials)
        for form in (known, quote(known, safe=""))
    )


def _passwords(text: str) -> Iterator[str]:
    """Those in a PostgreSQL URL or a connection string."""
    return (unquote(match[1] or match[2] or match[3]) for match in _PASSWORD.finditer(text))


def secrets_of(args: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """The values of the variables, `--flag value` and `name=value` arguments whose names say that they are secret."""
    named = [
        *env.items(),
        *((flag, value) for flag, value in pairwise(args) if flag.startswith("--") and "=" not in flag),
        *(argument.split("=", 1) for argument in args if _ASSIGNMENT.match(argument)),
        *(pair for argument in args if not _ASSIGNMENT.match(argument) for pair in _VARIABLE.findall(argument)),
    ]
    return [value.strip("\"'") for name, value in named if _SECRET_NAME.search(name) and not value.isdecimal()]
