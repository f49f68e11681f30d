import json

import pytest
from click.testing import CliRunner

from turnwire.cli.main import main


@pytest.fixture
def inspect(tmp_path):
    """Run the command. An argument that is bytes is saved as a file first."""

    def run(*arguments, **options):
        words = []
        for number, argument in enumerate(arguments):
            if isinstance(argument, bytes):
                (path := tmp_path / f"input-{number}").write_bytes(argument)
                argument = path
            words.append(str(argument))
        return CliRunner().invoke(main, ["inspect", *words], catch_exceptions=False, **options)

    return run


@pytest.fixture
def reports(inspect):
    def run(*arguments):
        result = inspect(*arguments, "--json")
        assert result.exit_code == 0, result.output
        return [json.loads(line) for line in result.stdout_bytes.splitlines()]

    return run
