"""Plays a sample of each departure to real clients, and writes the table from which `turnwire check` names them."""

import argparse
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.fidelity.reading import Reading
from benchmarks.fidelity.samples import REPLY, WORDS, Sample, samples
from benchmarks.fidelity.streams import API_DIALECTS, Stream
from benchmarks.fidelity.trial import LIBRARIES, ROOT, HarnessError, Library, trial_of

TABLE = ROOT / "turnwire/inspector/check/clients.json"
NODE_WORKER = Path(__file__).with_name("node") / "worker.mjs"
NODE_LIBRARIES = (
    Library("Node SDKs", "sdks", API_DIALECTS[:3], ("@anthropic-ai/sdk", "openai")),
    Library("Vercel AI SDK", "ai", API_DIALECTS, ("ai",)),
)
SDKS = {
    "official SDKs": {"anthropic": "anthropic", "gemini": "google-genai"},
    "Node SDKs": {"anthropic": "@anthropic-ai/sdk"},
}
"""Each stands for one package a dialect. That of the other dialects is `openai`."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fidelity.departures", description=__doc__)
    parser.add_argument("--python", type=Path, default=ROOT / ".programs/peers/bin/python", help="has the peers")
    parser.add_argument("--node", type=Path, default=ROOT / ".programs/node-peers", help="has their node_modules")
    arguments = parser.parse_args()
    versions: dict[str, str] = {}
    effects: dict[str, dict[str, dict[str, str]]] = {dialect: {} for dialect in API_DIALECTS}
    for library in (*(each for each in LIBRARIES[1:] if each.dialects == API_DIALECTS), *NODE_LIBRARIES):
        node = (
            [shutil.which("node"), shutil.copy(NODE_WORKER, arguments.node.absolute())]
            if library in NODE_LIBRARIES
            else None
        )
        for sample, client, version, effect in _measure(library, arguments.python, node):
            versions[client] = version
            effects[sample.dialect].setdefault(sample.kind, {}).update({client: effect} if effect else {})
    TABLE.write_text(json.dumps({"versions": versions, "effects": effects}, indent=1) + "\n")


def _measure(library: Library, python: Path, node: list[str] | None) -> Iterator[tuple[Sample, str, str, str | None]]:
    with trial_of(library, python, node) as trial:

        def read(sample: Sample) -> Reading:
            headers = {"content-type": sample.content_type} if sample.content_type else {}
            return trial.reading(Stream(sample.kind, sample.dialect, sample.body, Reading()), headers)

        for dialect in library.dialects:
            if effect_on(reading := read(clean := Sample(dialect, "nothing", REPLY.encode(dialect))), clean):
                raise HarnessError(f"{library.name} cannot read the unspoilt {dialect} reply: {reading}")
        for sample in (each for each in samples() if each.dialect in library.dialects):
            client, package = _client(library, sample.dialect)
            if effect := effect_on(reading := read(sample), sample):
                print(f"{sample.dialect} {sample.kind}: {client} {effect}: {reading}"[:300], file=sys.stderr)
            yield sample, client, trial.versions[package], effect


def _client(library: Library, dialect: str) -> tuple[str, str]:
    """Its name, and the package that has its version."""
    if library.name not in SDKS:
        return library.name, library.packages[0]
    package = SDKS[library.name].get(dialect, "openai")
    return f"{package} ({'Node' if library in NODE_LIBRARIES else 'Python'})", package


def effect_on(reading: Reading, sample: Sample) -> str | None:
    """What a client did wrong, if anything. Any id will do for a call, if it is its own and is not several joined."""
    if sample.fails:
        return None if reading.failure else "reports no failure"
    if reading.failure:
        return "fails"
    if not (reading.text or reading.calls):
        return "reads nothing"
    if [(call.name, call.input) for call in reading.calls] != [(call.name, call.input) for call in sample.calls]:
        return "gets wrong calls"
    if reading.text.strip() != "".join(WORDS):
        return "gets wrong text"
    ids = [call.id for call in reading.calls]
    if len(set(ids)) < len(ids) or not all(id and id.count("call_") < 2 for id in ids):
        return "gets wrong ids"
    if not reading.output_tokens:
        return "has no usage"
    return None if reading.output_tokens == REPLY.usage.output_tokens else "gets wrong usage"


if __name__ == "__main__":
    main()
