"""Tests that need a subprocess: imports, signals and resource limits."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import vicino

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(vicino.__file__).resolve().parents[1])}


def run_python(code, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    code = f"from vicino.cli.app import app\n{code}"
    return subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT, **options)


def test_help_has_examples_and_imports_no_heavy_library():
    result = run_python("""
import sys
for command in ["", "fit", "predict", "evaluate", "explain", "neighbors"]:
    app([*command.split(), "--help"], standalone_mode=False)
assert not {"numpy", "polars", "sklearn", "rich.markdown"} & set(sys.modules)
""")
    assert (result.stderr, result.stdout.count("Examples:")) == ("", 6)


def test_version(cli):
    assert cli("--version").stdout == f"vicino {vicino.__version__}\n"


@requires_posix
def test_full_disk_with_unbuffered_stdout_is_an_error(write_file):
    write_file("size\n" + "1\n" * 3000)
    with open("out.csv", "wb") as out:
        code = """
import io, resource, sys
sys.stdout = io.TextIOWrapper(open(1, "wb", buffering=0), write_through=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
app(["predict", "band.vicino", "new.csv"])
"""
        result = run_python(code, stdout=out)
    assert (result.returncode, result.stderr) == (1, "error: the output: File too large\n")


@requires_posix
def test_closed_pipe_exits_silently_with_141():
    reader, writer = os.pipe()
    os.close(reader)
    result = run_python("app(['predict', 'band.vicino', 'sizes.csv'])", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, "")


@requires_posix
def test_full_disk_and_kill_preserve_existing_outputs(write_file):
    write_file("size\n" + "".join(f"{n / 251}\n" for n in range(3000)))
    names = [write_file("old", f"out.{kind}") for kind in ("csv", "jsonl", "parquet", "xlsx")]
    result = run_python(f"""
import resource, signal
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for name in {names}:
    print(app(["predict", "band.vicino", "new.csv", "-o", name], standalone_mode=False), flush=True)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # exceeding the limit now kills the process
app(["predict", "band.vicino", "new.csv", "-o", "out.csv"])
""")
    assert (result.returncode, result.stdout.split()) == (-signal.SIGXFSZ, ["1"] * 4)
    assert [line.split(": ")[:2] for line in result.stderr.splitlines()] == [
        ["error", n] for n in names
    ]
    assert [Path(name).read_text() for name in names] == ["old"] * 4
    assert [part.stat().st_size for part in Path().glob(".part*")] == [2000]
