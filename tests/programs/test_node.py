"""Runs the Node test of the kit, which has no Python in it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.programs


def test_the_typescript_sdks_run_on_scripts(program, tmp_path):
    program("node_modules/@anthropic-ai/claude-agent-sdk")
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "HOME": str(tmp_path)}
    test = Path(__file__).with_name("node") / "sdks.test.mjs"
    done = subprocess.run(["node", "--test", "--test-reporter=tap", test], env=env, capture_output=True, text=True)
    assert (done.returncode, "# pass 3" in done.stdout) == (0, True), done.stdout + done.stderr
