import io
import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from vicino.cli.app import app

EXAMPLES = Path(__file__).parents[2] / "examples"


class CommandRunner:
    """Run `vicino` in this process. An unhandled exception fails the test."""

    def __call__(self, *arguments, status=0, stdin=None):
        result = CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def run_json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def run_csv(self, *arguments, stdin=None):
        return pl.read_csv(io.StringIO(self(*arguments, stdin=stdin).stdout), infer_schema=False)

    def get_error(self, *arguments):
        result = self(*arguments, status=1)
        assert not result.stdout
        return result.stderr.splitlines()[-1]


@pytest.fixture(scope="session")
def cli():
    return CommandRunner()


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory, cli):
    """Sizes 1 to 12: `band` is small up to 6, and `price` is ten times the size."""
    directory = tmp_path_factory.mktemp("fitted")
    lines = [f"{n:03},{n},{'small' if n < 7 else 'large'},{10 * n}\n" for n in range(1, 13)]
    (table := directory / "sizes.csv").write_text("tag,size,band,price\n" + "".join(lines))
    for target, other in [("band", "price"), ("price", "band --aggregate mean")]:
        options = (
            f"--target {target} --ignore {other} --id tag -k 2 --weights uniform --metric gower"
        )
        cli("fit", table, "--model", directory / f"{target}.vicino", *options.split())
    return directory


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch, model_directory):
    shutil.copytree(model_directory, tmp_path, dirs_exist_ok=True)
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_file():
    def write_text(text, name="new.csv"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
        return name

    return write_text
