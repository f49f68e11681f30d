"""Fuzz the framers, the parsers and `detect`. It needs `pip install atheris`, and is no part of the plain suite.

    python -m tests.fuzz.parsers -max_total_time=120 -artifact_prefix=/tmp/

Other arguments go to libFuzzer too: give it a `crash-...` file to run that input again. An input's first byte picks the
dialect, and its second the size of the chunks.
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["turnwire"]):
    import turnwire as tw
    from tests.streams import RECORDINGS, check_storable, damaged
    from turnwire.adapters.wire import dialects

    for dialect in dialects():
        tw.parser(dialect)  # Parsers are imported on first use.

MAX_INPUT = 32 * 1024


def check(data):
    if len(data) < 2:
        return
    dialect, size, body = dialects()[data[0] % len(dialects())], data[1] + 1, data[2:]
    whole = check_storable(dialect, body)
    parser = tw.parser(dialect)
    split = [event for at in range(0, len(body), size) for event in parser.feed(body[at : at + size])]
    assert split + parser.close() == whole
    assert tw.detect(body) in (*dialects(), None)


def mutate(data, max_size, seed):
    """Changed bytes test the framers. They seldom leave JSON, so most changes are made to the frames' values."""
    chance = random.Random(seed)
    if chance.random() < 0.3:
        return atheris.Mutate(data, max_size)
    return (data[:2] + damaged(data[2:], chance))[:max_size]


def main():
    with tempfile.TemporaryDirectory() as seeds:
        for number, path in enumerate(RECORDINGS):
            head = bytes([dialects().index(path.parent.name), 200])
            Path(seeds, str(number)).write_bytes(head + path.read_bytes())
        has_inputs = any(not argument.startswith("-") for argument in sys.argv[1:])
        atheris.Setup(
            [*sys.argv, f"-max_len={MAX_INPUT}", *([] if has_inputs else [seeds])], check, custom_mutator=mutate
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
