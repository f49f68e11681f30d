"""The examples and the plug-in tutorial, run as a reader would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def python(*args, cwd, **env):
    env = {"PATH": os.environ["PATH"], "HOME": str(cwd), **env}
    run = subprocess.run([sys.executable, *args], cwd=cwd, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/with_*.py")), ids=lambda path: path.stem)
def test_the_example_answers(example, tmp_path):
    assert python(example, cwd=tmp_path).endswith("Yes, take an umbrella.\n")


def test_the_tutorial_makes_an_installed_provider_in_under_80_lines(tmp_path):
    page = (ROOT / "docs/plugins.md").read_text()
    files = dict(re.findall(r"^`([\w.]+)`:\n\n```\w+\n(.*?)^```", page, re.M | re.S))
    assert list(files) == ["pyproject.toml", "turnwire_acme.py", "test_acme.py"]
    assert sum(text.count("\n") for text in files.values()) < 80
    source, site = tmp_path / "turnwire-acme", tmp_path / "site"
    source.mkdir()
    for name, text in files.items():
        (tmp_path / name if name.startswith("test_") else source / name).write_text(text)
    offline = ["--offline", "--no-deps", "--no-build-isolation", "--python", sys.executable]
    python("-m", "uv", "pip", "install", *offline, "--target", site, source, cwd=tmp_path)
    assert "1 passed" in python("-m", "pytest", "-q", "test_acme.py", cwd=tmp_path, PYTHONPATH=str(site))
