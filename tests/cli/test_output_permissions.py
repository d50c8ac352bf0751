"""A file that a command writes is no more readable than the command's inputs."""

import os
import stat
import sys
from pathlib import Path

import pytest

import vicino
from vicino.cli import multi_file
from vicino.cli.outputs import check_outputs
from vicino.files.atomic import Permissions, restrict_permissions, write_atomically
from vicino.utils.parallel import get_thread_count

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")

FIT_OPTIONS = "--target band --id tag -k 2 --weights uniform --metric gower --model out.vicino"


@pytest.fixture(autouse=True)
def _set_umask():
    previous_umask = os.umask(0o022)
    for path in Path().glob("*.*"):
        path.chmod(0o644)
    yield
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize(
    ("input_mode", "expected"), [(0o600, 0o600), (0o400, 0o600), (0o640, 0o640), (0o666, 0o644)]
)
def test_model_and_neighbors_follow_input_mode(cli, input_mode, expected):
    os.chmod("sizes.csv", input_mode)
    cli("fit", "sizes.csv", *FIT_OPTIONS.split())
    cli("neighbors", "sizes.csv", "-k", 2, "-o", "out.csv")
    assert (get_mode("out.vicino"), get_mode("out.csv")) == (expected, expected)


def test_replacing_public_outputs_makes_them_private(cli):
    os.chmod("sizes.csv", 0o600)
    Path("out.html").touch()
    cli("fit", "sizes.csv", *FIT_OPTIONS.split(), "--report", "out.html")
    assert get_mode("out.html") == 0o600


@pytest.mark.parametrize("private_file", ["price.vicino", "sizes.csv", "out.xlsx"])
def test_predictions_follow_most_private_file(cli, private_file):
    Path("out.xlsx").touch()
    os.chmod(private_file, 0o600)
    cli("predict", "price.vicino", "sizes.csv", "-o", "out.xlsx")
    assert get_mode("out.xlsx") == 0o600


def test_pipe_is_private_and_redirected_file_is_followed(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.close(write_descriptor)
    for source, expected in [("sizes.csv", 0o644), (read_descriptor, 0o600)]:
        with open(source) as file:
            monkeypatch.setattr(sys, "stdin", file)
            check_outputs([Path("out.csv")], ["-"])
        with write_atomically("out.csv") as temporary:
            assert get_mode(temporary) == expected  # before any content is written
        assert get_mode("out.csv") == expected


@pytest.mark.parametrize(("input_mode", "expected"), [(0o640, 0o600), (0o604, 0o600), (0o644,) * 2])
def test_input_of_another_group_is_shared_only_if_public(input_mode, expected):
    restrict_permissions("out.csv", [Permissions(input_mode, os.stat("sizes.csv").st_gid + 1)])
    with write_atomically("out.csv"):
        pass
    assert get_mode("out.csv") == expected


def test_library_save_follows_umask():
    vicino.save(vicino.load("price.vicino"), "copy.vicino")
    assert get_mode("copy.vicino") == 0o644


@pytest.fixture(scope="module")
def scheduler_address():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        env={"PYTHONPATH": str(Path(vicino.__file__).resolve().parents[1])},
    ) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("uses_cluster", [False, True])
def test_each_output_follows_its_input_and_model_modes(cli, write_file, request, uses_cluster):
    options = ["--scheduler", request.getfixturevalue("scheduler_address")] if uses_cluster else []
    os.chmod(write_file("size\n1\n", "private.csv"), 0o600)
    os.chmod("price.vicino", 0o640)
    cli("predict", "price.vicino", "private.csv", "sizes.csv", "-o", "out", *options)
    assert (get_mode("out/private.csv"), get_mode("out/sizes.csv")) == (0o600, 0o640)


def test_worker_searches_with_all_its_threads(scheduler_address):
    def write_thread_count(model, file):
        import polars as pl

        yield pl.DataFrame({"threads": [get_thread_count(model.n_jobs)]})

    arguments = Path("price.vicino"), ["sizes.csv"], Path("out"), scheduler_address, False
    multi_file.predict_files(write_thread_count, *arguments)
    assert Path("out/sizes.csv").read_text().split()[1] == str(min(2, get_thread_count(-1)))
