import json
import os
from pathlib import Path

import polars as pl
import pytest

import vicino
from vicino.cli import query_data
from vicino.files.formats import delimited

FAST_FIT_OPTIONS = ("-k", 1, "--weights", "uniform", "--column-weights", "equal")
MIN_PROBABILITY = 0.5 / 14  # the prior, times the least smoothing for 12 held-out rows


def test_input_cells_are_written_verbatim(cli, write_file):
    write_file("note;SIZE\n=1+1;1,50\n007;6,4\n-5;6,6\nx;?\n")
    rows = cli.run_csv("predict", "band.vicino", "new.csv")
    assert rows.columns == ["note", "SIZE", "prediction", "probability_large", "probability_small"]
    assert rows[:3, :3].rows() == [
        ("'=1+1", "1,50", "small"),
        ("007", "6,4", "small"),  # a tie goes to the nearer neighbour
        ("-5", "6,6", "large"),
    ]
    probabilities = rows["probability_large"][:3].cast(float).to_list()
    assert probabilities == pytest.approx([MIN_PROBABILITY, 0.5, 0.5], abs=1e-4)
    assert rows["SIZE"][3] == "?"


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet", "out.XLSX", "out.jsonl"])
def test_formats_and_batches(cli, write_file, monkeypatch, name):
    monkeypatch.setattr(delimited, "BLOCK_LENGTH", 500)
    monkeypatch.setattr(query_data, "MAX_BATCH_CELLS", 150)
    write_file("n,size\n" + "".join(f"{n},{n % 11 + 1.4}\n" for n in range(400)))
    assert cli.run_json("predict", "price.vicino", "new.csv", "-o", name) == {
        "rows": 400,
        "files": [name],
    }
    table = vicino.read_table(name)
    assert table["n"].cast(int).to_list() == list(range(400))
    assert table["prediction"].to_list() == pytest.approx([n % 11 * 10 + 15 for n in range(400)])


def test_standard_input_and_json_lines(cli):
    output = cli(
        "predict", "band.vicino", "-", "--json", "--coverage", 0.5, stdin="size\n2\n"
    ).stdout
    assert json.loads(output) == {
        "size": "2",
        "prediction": "small",
        "probability_large": pytest.approx(MIN_PROBABILITY, abs=1e-4),
        "probability_small": pytest.approx(1 - MIN_PROBABILITY, abs=1e-4),
        "prediction_set": ["small"],
    }


def test_prediction_sets_match_library(cli, write_file):
    sizes = [11, 2, 6.5, 2, 11, 6.4, 1]
    file = write_file("size\n" + "".join(f"{size}\n" for size in sizes))
    rows = cli.run_csv("predict", "band.vicino", file, "--coverage", 0.5)
    expected = vicino.load("band.vicino").predict_set({"size": sizes}, 0.5)
    assert rows["prediction_set"].to_list() == ["|".join(labels) for labels in expected]


def test_intervals(cli, write_file):
    rows = cli.run_csv("predict", "price.vicino", write_file("size\n3.4\n"), "--coverage", 0.9)
    expected = vicino.load("price.vicino").predict_interval({"size": [3.4]}, 0.9)[0]
    assert rows.select("prediction_low", "prediction_high").cast(pl.Float64).row(0) == tuple(
        expected
    )
    assert "too few rows" in cli("predict", "price.vicino", "new.csv", "--coverage", 0.99).stderr
    assert "between 0 and 1" in cli("predict", "x", "y", "--coverage", 90, status=2).stderr


def test_existing_prediction_column_is_kept(cli, write_file):
    rows = cli.run_csv("predict", "band.vicino", write_file("size,prediction\n1,mine\n"))
    assert rows.row(0)[:3] == ("1", "mine", "small")
    assert rows.columns[2:4] == ["prediction_2", "probability_large_2"]


@pytest.mark.parametrize(
    "text", ["a,1,9\nb,9,1\n", "1,9\n9,1\n", ",1,9\n,9,1\n", "column_3,column_2\n9,1\n1,9\n"]
)
def test_no_header_with_or_without_the_target(cli, write_file, text):
    cli(
        "fit",
        write_file("a,1,9\na,2,8\nb,9,1\nb,8,2\n", "train.csv"),
        "--target",
        "column_1",
        *FAST_FIT_OPTIONS,
    )
    assert cli.run_csv("predict", "train.vicino", write_file(text))["prediction"].to_list() == [
        "a",
        "b",
    ]


def test_model_column_kinds_determine_parsing(cli, write_file):
    write_file(
        "when,code,y\n2024-01-01,1,a\n2024-01-02,1,a\n2024-06-01,2,b\n2024-06-02,2,b\n", "train.csv"
    )
    cli("fit", "train.csv", "--target", "y", "--categorical", "code", *FAST_FIT_OPTIONS)
    result = cli.run_json(
        "explain", "train.vicino", write_file("when,code\n45444,2.0\n"), "--row", 1
    )
    assert (result["neighbors"][0]["row"], result["neighbors"][0]["distance"]) == (3, 0)


def test_model_saved_from_python(cli, write_file):
    model = vicino.TableClassifier(1).fit({"size": [1, 2, 8, 9]}, ["a", "a", "b", "b"])
    vicino.save(model, "table.vicino")
    assert cli.run_csv("predict", "table.vicino", write_file("size\n7\n"))["prediction"][0] == "b"
    vicino.save(vicino.KNeighborsClassifier(1).fit([[0], [1]], [0, 1]), "plain.vicino")
    assert "holds a KNeighborsClassifier" in cli.get_error("predict", "plain.vicino", "new.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("band.vicino none.csv", "none.csv: No such file"),
        ("none.vicino new.csv", "none.vicino: No such file"),
        ("sizes.csv band.vicino", "sizes.csv"),
        ("band.vicino new.csv", "line 3, column 'size': 'big' is not a number"),
        ("band.vicino examples/fruit.csv", "there is no column 'size'"),
        ("band.vicino *.tsv -o out", "no file matches"),
        ("band.vicino *.csv -o .", "is also an input"),
    ],
)
def test_errors(cli, write_file, arguments, message):
    write_file("size\n1\nbig\n")
    assert message in cli.get_error("predict", *arguments.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sizes.csv -o out.pdf", "must end in one of .csv"),
        ("*.csv", "--output: expected a directory"),
        ("*.csv -o OUT.CSV", "--output: expected a directory"),
        ("sizes.csv --separator ab", "one ASCII character"),
        ("sizes.csv --encoding zz", "no encoding 'zz'"),
    ],
)
def test_bad_options(cli, arguments, message):
    assert message in cli("predict", "band.vicino", *arguments.split(), status=2).stderr


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("name", ["sizes.csv", "band.vicino"])
def test_linked_input_is_not_overwritten(cli, link, name):
    link(name, "out.csv")
    assert "also an input" in cli.get_error("predict", "band.vicino", "sizes.csv", "-o", "out.csv")


def test_parse_error_in_later_batch_preserves_existing_output(cli, write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_LENGTH", 100)
    write_file("size\n" + "1\n" * 600 + "big\n")
    assert "line 602" in cli.get_error(
        "predict", "band.vicino", "new.csv", "-o", write_file("old", "out.csv")
    )
    assert Path("out.csv").read_text() == "old"
    assert not list(Path().glob(".part*"))


@pytest.fixture(params=["local", "cluster"])
def scheduler_options(request):
    if request.param == "local":
        yield []
        return
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        env={"PYTHONPATH": str(Path(vicino.__file__).resolve().parents[1])},
    ) as cluster:
        yield ["--scheduler", cluster.scheduler_address]


def test_one_output_per_input_file(cli, write_file, scheduler_options):
    for day, sizes in enumerate([[1.4, 2.4], [], [11.4]]):
        Path(f"parts/{day}").mkdir(parents=True)
        pl.DataFrame({"size": pl.Series(sizes, dtype=float)}).write_parquet(
            f"parts/{day}/p.parquet"
        )
    result = cli(
        "predict", "price.vicino", "parts/*/p.parquet", "-o", "out", "--json", *scheduler_options
    )
    files = json.loads(result.stdout)["files"]
    assert list(map(Path, files)) == [Path("out/0/p.parquet"), Path("out/2/p.parquet")]
    assert pl.read_parquet(files)["prediction"].to_list() == pytest.approx([15, 25, 115])
    assert "no data rows, and was skipped" in result.stderr
    bad = write_file("size\n1\nbig\n")
    assert "line 3" in cli.get_error(
        "predict", "price.vicino", "sizes.csv", bad, "-o", "out", *scheduler_options
    )


def test_ambiguous_query_date_takes_order_of_training_frame(cli, write_file):
    table = {"day": ["1/2/2024", "2/1/2024", "13/3/2024"]}
    vicino.save(vicino.TableClassifier(1).fit(table, ["Feb", "Jan", "Mar"]), "days.vicino")
    predictions = cli.run_csv("predict", "days.vicino", write_file("day\n3/2/2024\n3/1/2024\n"))
    assert predictions["prediction"].to_list() == ["Feb", "Jan"]


def test_reader_warning_is_printed_once_for_different_examples(cli, write_file):
    table = {"day": ["2024-01-01", "2024-02-01", "2024-03-01"]}
    vicino.save(vicino.TableClassifier(1).fit(table, ["Jan", "Feb", "Mar"]), "days.vicino")
    files = [write_file(f"day\n{serial}\n", f"{serial}.csv") for serial in (45300, 45330)]
    stderr = cli("predict", "days.vicino", *files, "-o", "out").stderr
    assert stderr.count("serial dates") == 1
    assert "serial dates, such as 45300 for 2024-01-09" in stderr
