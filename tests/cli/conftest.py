import os
import subprocess
import sys
from contextlib import ExitStack

import pytest


@pytest.fixture
def start(tmp_path):
    """Start the real program, with pipes, and with none of the user's keys."""

    def start(*arguments, **variables):
        process = subprocess.Popen(
            [sys.executable, "-m", "turnwire", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PYTHONUTF8": "1", **variables},
        )
        processes.enter_context(process)
        processes.callback(process.kill)
        return process

    with ExitStack() as processes:
        yield start


@pytest.fixture
def turnwire(start):
    """Run the program to its end."""

    def run(*arguments, stdin=b"", **variables):
        process = start(*arguments, **variables)
        out, err = process.communicate(stdin)
        return subprocess.CompletedProcess(process.args, process.returncode, out.decode(), err.decode())

    return run
