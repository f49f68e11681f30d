"""Every example in the manual runs and is well typed, every link leads somewhere, and no page or name is unlisted."""

import os
import re
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S), 1)
]


@pytest.mark.slow
@pytest.mark.parametrize("code", EXAMPLES)
def test_the_example_runs(code, tmp_path):
    example = tmp_path / "test_example.py"
    example.write_text(code)
    (tmp_path / "fixtures").symlink_to(ROOT / "fixtures")
    pytest_run = ["-m", "pytest", "-q", "-o", "asyncio_mode=auto", "-o", "asyncio_default_fixture_loop_scope=function"]
    runner = pytest_run if re.search(r"^(async )?def test_", code, re.M) else []
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    run = subprocess.run([sys.executable, *runner, example], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, ""), run.stdout


@pytest.mark.slow
@pytest.mark.timeout(600)  # With no cache, it checks every framework.
def test_the_examples_pass_mypy(tmp_path):
    for example in EXAMPLES:
        (tmp_path / f"{example.id.replace('-', '_')}.py").write_text(*example.values)
    options = ["--config-file=", "--check-untyped-defs", "--warn-unused-ignores", "--follow-imports=silent"]
    command = [sys.executable, "-m", "mypy", *options, tmp_path, ROOT / "tests/typing_sample.py"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_source_files_that_a_page_names_exist(page):
    packages = "|".join(path.name for path in (ROOT / "turnwire").iterdir() if (path / "__init__.py").exists())
    named = re.findall(rf"`(?:turnwire/)?((?:{packages})/[\w/.]*)`", page.read_text())
    assert [name for name in named if not (ROOT / "turnwire" / name).exists()] == []


def pages_in(nav):
    if isinstance(nav, str):
        return [nav]
    return [page for item in (nav.values() if isinstance(nav, dict) else nav) for page in pages_in(item)]


def test_the_site_and_the_readme_list_every_page():
    pages = [str(page.relative_to(ROOT)) for page in PAGES]
    assert sorted(pages_in(tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"])) == sorted(pages)
    table = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page for page in pages if f"({page})" not in table and not page.startswith("docs/api/")] == ["README.md"]


def test_the_api_reference_has_every_name_that_is_exported_or_that_the_manual_imports():
    listed = re.findall(r"^::: (\S+)", "".join(page.read_text() for page in ROOT.glob("docs/api/*.md")), re.M)
    packages = ["turnwire", "turnwire.host", "turnwire.testing"]
    wanted = {f"{package}.{name}" for package in packages for name in import_module(package).__all__}
    for module, names in re.findall(r"^from (turnwire\S*) import (.*)", "".join(map(Path.read_text, PAGES)), re.M):
        wanted |= {f"{module}.{name}" for name in names.split(", ")}
    wanted -= {"turnwire.testing.Usage", "turnwire.integrations.responses.events_of"}  # Listed as turnwire.NAME.
    assert sorted(wanted - {*listed, *(name.rpartition(".")[0] for name in listed)}) == []
