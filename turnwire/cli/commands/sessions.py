"""`turnwire sessions`: look into a store, and look after it."""

import json
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click
import msgspec

from turnwire.blocks.events import Event
from turnwire.blocks.messages import Message, parts_of
from turnwire.cli.errors import CommandError, ending_on
from turnwire.cli.escaping import one_line, printable, printable_json
from turnwire.cli.render import Renderer

if TYPE_CHECKING:
    from turnwire.runtime.reader import Reader
    from turnwire.runtime.store import Store
    from turnwire.runtime.views import Snapshot, Summary

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one value a line.")


@click.group("sessions")
def command() -> None:
    """Look into a store, and look after it.

    list, show, tail, export and backup work beside a running server. So do the others, except on a SQLite file.
    """


def _on_a_store(function: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    @click.option("--db", required=True, envvar="TURNWIRE_DB", metavar="PATH|URL", help="The store.")
    @wraps(function)
    def run(**arguments: Any) -> None:
        import asyncio

        from turnwire.runtime.refused import Refused

        with ending_on(Refused):
            asyncio.run(function(**arguments))

    return run


@command.command("list")
@click.option("--owner", metavar="ID", help="Only this owner's.")
@_json_option
@_on_a_store
async def list_sessions(db: str, owner: str | None, as_json: bool) -> None:
    """List the sessions, with their state, last change, entries and tokens."""
    async with _reader(db) as reader:
        page = await reader.sessions(owner=owner)
        while page:
            for summary in page:
                if as_json:
                    _print_json([msgspec.json.encode(summary)])
                else:
                    click.echo(_row(summary))
            page = await reader.sessions(owner=owner, after=page[-1].id)


@command.command()
@click.argument("session")
@click.option("--limit", type=click.IntRange(min=0), default=100, show_default=True, help="How many messages.")
@_json_option
@_on_a_store
async def show(db: str, session: str, limit: int, as_json: bool) -> None:
    """Show a session's state and its last messages."""
    async with _reader(db) as reader:
        snapshot = await reader.snapshot(session, limit=limit)
    if as_json:
        _print_json([msgspec.json.encode(snapshot)])
        return
    click.echo(_row(snapshot))
    for note in _notes(snapshot):
        click.echo(one_line(note))
    for message in snapshot.messages:
        if "compacted" not in message:
            click.echo(_message(message))


@command.command()
@click.argument("session")
@click.option("--after", type=click.IntRange(min=0), metavar="SEQ", help="Where to start. By default, the last turn.")
@click.option("--follow", "-f", is_flag=True, help="Wait for more.")
@_json_option
@_on_a_store
async def tail(db: str, session: str, after: int | None, follow: bool, as_json: bool) -> None:
    """Show a session's events."""
    renderer = Renderer()
    async with _reader(db) as reader:
        last = await reader.turn(session)
        async for batch in reader.batches(session, after=last.first_seq - 1 if after is None else after, follow=follow):
            if as_json:
                _print_json(line for _, line in batch.encoded())
            else:
                renderer.show(batch.events())


@command.command()
@click.argument("session")
@click.option("--output", "-o", type=Path, default="-", metavar="FILE", help="A file, in place of stdout.")
@click.option("--script", is_flag=True, help="Write the model's replies and faults as a script file, for a test.")
@_on_a_store
async def export(db: str, session: str, output: Path, script: bool) -> None:
    """Write a whole session as JSON lines, or as a script."""
    async with _reader(db) as reader:
        lines = _script(reader, session, output.suffix) if script else reader.export_session(session)
        if output != Path("-"):
            await _export_to(_replaceable(output, db), lines)
            return
        async for line in lines:
            sys.stdout.buffer.write(_safe(line))


@command.command()
@click.argument("file", type=Path)
@_on_a_store
async def backup(db: str, file: Path) -> None:
    """Copy a whole SQLite store to FILE, also while it is in use."""
    await _reader(db).backup(file)


@command.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--as", "session", metavar="SESSION", help="Another id for the session.")
@_on_a_store
async def import_session(db: str, file: BinaryIO, session: str | None) -> None:
    """Store the export in FILE, or on stdin for -, and print the session's id."""
    from turnwire.runtime.store import Store

    async with Store(db) as store:
        click.echo(one_line(await store.import_session(file, session=session)))


@command.command()
@click.argument("session")
@_on_a_store
async def delete(db: str, session: str) -> None:
    """Delete a session."""
    from turnwire.runtime.refused import Refused

    async with await _existing_store(db) as store:
        try:
            await store.delete(session)
        except Refused as refusal:
            if refusal.code != "SESSION_DELETED":  # That one has begun, and is the application's to complete.
                raise
            click.echo(one_line(refusal.message), err=True)


@command.command()
@click.argument("session")
@click.option("--reason", required=True, help="How you know that the worker has stopped. It is kept.")
@_on_a_store
async def release(db: str, session: str, reason: str) -> None:
    """End a session's quarantine."""
    async with await _existing_store(db) as store:
        await store.release(session, reason)


@command.command("forget-callbacks")
@_on_a_store
async def forget_callbacks(db: str) -> None:
    """Let commands recover this store, whose application no longer has callbacks."""
    async with await _existing_store(db) as store:
        await store.forget_callbacks()


def _reader(db: str) -> "Reader":
    from turnwire.runtime.reader import Reader

    return Reader(db)


async def _existing_store(db: str) -> "Store":
    """A mistyped path must not make a new store, in which any deletion would succeed."""
    from turnwire.runtime.store import Store

    async with _reader(db):
        return Store(db, guest=True)


def _replaceable(output: Path, db: str) -> Path:
    """An export takes a file's place, which must not happen to a symlink, a device or the store."""
    from turnwire.runtime.sqlite.files import why_not_replace

    target = Path(os.path.realpath(output))
    if os.path.exists(output) and not output.is_file():
        raise CommandError(f"Cannot write {output}: it is not a plain file. Leave out --output to write to stdout.")
    if reason := why_not_replace(target, Path(os.path.realpath(db))):
        raise CommandError(f"Cannot write {output}: {reason}.")
    return target


async def _script(reader: "Reader", session: str, suffix: str) -> AsyncIterator[bytes]:
    from turnwire.testing.script_export import as_yaml, rows_of

    await reader.summary(session)  # It refuses a session that does not exist, whose log would only be empty.
    turns: dict[str, list[Event]] = {}
    async for batch in reader.batches(session):
        turns.setdefault(batch.turn, []).extend(batch.events())
    rows = [row for events in turns.values() for row in rows_of(events)]
    replies = [row for row in rows if not isinstance(row, str)]
    if suffix.lower() == ".json" or not replies:
        yield json.dumps(replies, indent=2).encode() + b"\n"
    else:
        yield "".join(map(as_yaml, rows)).encode()


async def _export_to(output: Path, lines: AsyncIterator[bytes]) -> None:
    """The file is private, and takes the place of an older one only once it is whole."""
    try:
        with tempfile.TemporaryDirectory(dir=output.parent) as folder:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                async for line in lines:
                    draft.write(line)
                draft.flush()
                os.fsync(draft)  # The session may be deleted next.
            os.replace(draft.name, output)
    except OSError as error:
        raise CommandError(f"Cannot write {output}: {error.strerror}.") from error


def _print_json(lines: Iterable[bytes]) -> None:
    sys.stdout.buffer.write(_safe(b"".join(line + b"\n" for line in lines)))
    sys.stdout.buffer.flush()


def _safe(lines: bytes) -> bytes:
    return printable_json(lines.decode()).encode()


def _row(summary: "Summary") -> str:
    updated = datetime.fromtimestamp(summary.updated).isoformat(" ", "seconds")
    counts = f"{summary.last_seq:>9,} entries  {summary.usage.total_tokens:>9,} tokens"
    return f"{summary.id:<24}  {summary.state:<11}  {updated}  {counts}  {_cost(summary):>11}".rstrip()


def _cost(summary: "Summary") -> str:
    """A plus marks a total of which a part is unknown."""
    if summary.cost_usd is not None:
        return f"${summary.cost_usd:,.4f}"
    return f"${summary.known_cost_usd:,.4f}+" if summary.known_cost_usd else ""


def _notes(snapshot: "Snapshot") -> Iterable[str]:
    if snapshot.state == "uncertain":
        yield "A turn is unfinished. Either a runtime is running it now, or one will recover it."
    if snapshot.owner:
        yield f"owner: {snapshot.owner}"
    for message in snapshot.queue:
        yield f"queued: {message.id} to {message.if_busy}"
    if snapshot.failure:
        yield f"failure: {snapshot.failure}"
    if snapshot.quarantine:
        yield f"quarantine: {snapshot.quarantine}"
    for past in snapshot.releases:
        yield f"released: {past.reason}"
    for waiting in snapshot.waiting:
        yield f"waiting: {waiting.block} for {waiting.kind}: {waiting.prompt}"
    for worker in snapshot.workers:
        yield f"worker: {worker.kind} {worker.name} {worker.error or ''}"


def _message(message: Message) -> str:
    """Behind a bar, as everywhere, so that a model cannot forge a line of ours."""
    lines = []
    for part in parts_of(message):
        label = "" if part["type"] == "text" else f"[{part['type']}] {part.get('name', '')}".strip() + " "
        lines += printable(f"{label}{part.get('text', '')}").split("\n")
    return "\n│ ".join([f"\n{one_line(message['role'])}", *lines])
