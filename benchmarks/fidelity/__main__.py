"""Play a folder of recorded streams to turnwire and its peers, and count what each gets right."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.fidelity.report import Row, print_details, print_tables
from benchmarks.fidelity.streams import DIALECTS, EXPECTED, Stream, find_streams
from benchmarks.fidelity.trial import LIBRARIES, ROOT, TURNWIRE, HarnessError, Library, trial_of


def main() -> None:
    arguments = _arguments()
    libraries = [library for library in LIBRARIES if not arguments.only or library.module in arguments.only]
    if libraries != [TURNWIRE] and not arguments.python.exists():
        sys.exit(f"There is no {arguments.python}. Install benchmarks/fidelity/requirements.txt in a virtualenv there.")
    try:
        streams = find_streams(arguments.folder)
        if not streams:
            sys.exit(f"{arguments.folder} holds no *{EXPECTED} in a folder named one of {', '.join(DIALECTS)}.")
        rows, versions = _judge_all(libraries, streams, arguments.python)
    except (HarnessError, OSError, ValueError) as error:
        sys.exit(str(error))
    left_out = {stream.name: stream.left_out for stream in streams if stream.left_out}
    if arguments.json:
        verdicts = [row._asdict() for row in rows]
        print(json.dumps({"versions": versions, "left_out": left_out, "verdicts": verdicts}, indent=1))
        return
    if arguments.details:
        print_details(rows, left_out)
    print_tables(rows, left_out, versions)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fidelity", description=__doc__)
    parser.add_argument("folder", type=Path, help="recorded streams with their expected results")
    parser.add_argument("--details", action="store_true", help="name each stream that was not read right, and say why")
    parser.add_argument("--json", action="store_true", help="print every verdict as JSON")
    modules = [library.module for library in LIBRARIES]
    parser.add_argument("--only", action="append", choices=modules, help="run this library alone; may be repeated")
    python = ROOT / ".programs/peers/bin/python"
    parser.add_argument("--python", type=Path, default=python, help="the Python that has the peers (%(default)s)")
    return parser.parse_args()


def _judge_all(libraries: list[Library], streams: list[Stream], python: Path) -> tuple[list[Row], dict[str, str]]:
    rows, versions = [], {}
    for library in libraries:
        readable = [stream for stream in streams if stream.dialect in library.dialects and not stream.left_out]
        if not readable:
            continue
        print(f"{library.name}: {len(readable)} streams", file=sys.stderr)
        with trial_of(library, Path(sys.executable) if library is TURNWIRE else python) as trial:
            versions |= trial.versions
            for dialect in {stream.dialect for stream in readable}:
                trial.check_setup(dialect)
            rows += [Row(library.name, s.name, s.dialect, s.source, *trial.verdict(s)) for s in readable]
    return rows, versions


if __name__ == "__main__":
    main()
