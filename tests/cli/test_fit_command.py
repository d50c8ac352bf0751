import base64
import csv
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest
import xlsxwriter

import vicino

FAST_FIT_OPTIONS = ("-k", 1, "--weights", "uniform", "--column-weights", "equal")


def get_column_kinds(summary):
    return {column["name"]: column["kind"] for column in summary["columns"]}


def test_documented_commands_run(cli):
    text = (Path(__file__).parents[2] / "docs/commands.md").read_text(encoding="utf-8")
    lines = re.findall(r"^vicino (.+)", text, re.M)
    output = [cli(*shlex.split(line)).stdout for line in lines]
    assert len(output) == 9
    assert re.search(r"Accuracy +9\d\.\d% ± ", output[0])
    assert "Baseline    39.8%" in output[0]
    assert Path("report.html").read_text("utf-8").count("<h3>Row ") == 5


def test_summary(cli):
    summary = cli.run_json(
        "fit",
        "examples/fruit.csv",
        "--target",
        "FRUIT",
        "--categorical",
        "Shelf",
        *FAST_FIT_OPTIONS,
    )
    assert get_column_kinds(summary) == {
        "tag": "ignored",
        **dict.fromkeys(["mass_g", "width_cm", "height_cm"], "number"),
        **dict.fromkeys(["colour", "shelf"], "category"),
        "fruit": "target",
    }
    assert (summary["task"], summary["rows"], summary["k"]) == ("classification", 80, 1)
    assert (
        summary["score"] == vicino.load("fruit.vicino").estimated_score_ > 2 * summary["baseline"]
    )


@pytest.mark.parametrize(
    ("cells", "flags", "task", "expected_prediction"),
    [
        ("0 1 0 1 0 1", [], "classification", "0"),
        ("0 1 0 1 ? 1", [], "classification", "0"),
        ("TRUE FALSE TRUE FALSE ? FALSE", [], "classification", "TRUE"),
        ("True False True False true False", [], "classification", "True"),
        ("+1 -1 +1 -1 +1 -1", [], "classification", "+1"),
        ("Yes no yes no Yes no", [], "classification", "Yes"),
        ("Aa AA aa Aa AA aa", [], "classification", "Aa"),
        ("yes no Yes no Yes no", ["--categorical", "y"], "classification", "yes"),
        ("0 1 0 1 0 1", ["--task", "regression"], "regression", "0.0"),
        ("0.5 1 0.5 1 0.5 1", ["--task", "classification"], "classification", "0.5"),
        ("5 1 2 7 3 9", [], "regression", "5.0"),
        ("NA DE NA DE NA DE", [], "classification", "NA"),
    ],
)
def test_task_and_labels(cli, write_file, cells, flags, task, expected_prediction):
    write_file("x,y\n" + "".join(f"{x},{y}\n" for x, y in enumerate(cells.split())))
    assert (
        cli.run_json("fit", "new.csv", "--target", "y", *flags, *FAST_FIT_OPTIONS)["task"] == task
    )
    assert cli.run_csv("predict", "new.vicino", "new.csv")["prediction"][0] == expected_prediction
    scores = cli.run_json("evaluate", "new.vicino", "new.csv")
    assert scores.get("accuracy", scores.get("r2")) == 1


def test_zero_padded_codes_are_categorical(cli, write_file):
    write_file("zip,y\n" + "007,a\n008,b\n900,a\n" * 3)
    assert (
        get_column_kinds(cli.run_json("fit", "new.csv", "--target", "y", *FAST_FIT_OPTIONS))["zip"]
        == "category"
    )


def test_missing_targets_are_reported_by_line(cli, write_file):
    notes = cli(
        "fit", write_file("x,y\n1,a\n2,\n3,b\n4,a\n5,b\n"), "--target", "y", *FAST_FIT_OPTIONS
    ).stderr
    assert notes == "note: rows with a missing target were dropped: 1, the first on line 3\n"


def test_groups_are_held_out_together(cli, write_file):
    write_file("site,x,y\n" + "".join(f"s{i},{i},{'ab'[i % 2]}\n" for i in range(10)) * 3)
    fit = ("fit", "new.csv", "--target", "y", *FAST_FIT_OPTIONS)
    assert cli.run_json(*fit, "--ignore", "site")["score"] == 1
    assert cli.run_json(*fit, "--group", "site")["score"] == 0


def test_reader_flags(cli):
    Path("new.csv").write_bytes("Plan\nłódź|y\n1.000|a\n2.000|b\n3.000|a\n".encode("cp1250"))
    flags = ["--encoding", "cp1250", "--header", 2, "--separator", "|", "--decimal", ","]
    cli("fit", "new.csv", "--target", "y", *flags, *FAST_FIT_OPTIONS)
    assert vicino.load("new.vicino").table_["łódź"].values.tolist() == [1000, 2000, 3000]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target Bnad", "--target: there is no column 'Bnad'; did you mean 'band'?"),
        ("--target band --ignore prize", "--ignore: there is no column 'prize'; did you mean"),
        ("--target band --id band", "cannot be both --target and --id"),
        ("--target band -k 12", "-k is 12, but a held-out row has only 11"),
        ("--target tag", "pass --task classification"),
        ("--target band --task regression", "line 2, column 'band': 'small' is not a number"),
        ("--target band --model sizes.csv", "sizes.csv is also an input"),
        ("--target band --model m --report ./m", "m is also another output"),
        ("--target band --report nowhere/r.html", "there is no directory nowhere"),
    ],
)
def test_bad_flags(cli, flags, message):
    assert message in cli.get_error("fit", "sizes.csv", *flags.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x,y\n"1,234",a\n', "line 2, column 'x': '1,234' .* --decimal '.' or --decimal ','$"),
        ("x,y\n1/2/2024,a\n", "pass --day-first or --month-first$"),
        ("x,y\nx,a\nc,b\n", "pass --header yes or --header no$"),
        ("x,y\n1,a\n2\n3,b\n4,b\n", "line 3, .* pass --separator or --header$"),
        ("x,y\n1,a\ninf,b\n3,a\n", "line 3, column 'x' is infinite"),
        ("x,y\n1,a\n2,b\n", "at least 3 rows, but the table has 2"),
        ("x,y\n1,a\n2,a\n3,a\n", "has one value"),
    ],
)
def test_bad_files(cli, write_file, text, message):
    assert re.search(message, cli.get_error("fit", write_file(text), "--target", "y"))


def test_user_text_is_escaped_in_terminal_and_report(cli):
    name, labels = "<b>$x_[/]\x1b[2J$", ["<script>alert(1)</script>", "[red]\x1b]0;t\x07"]
    with open("new.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([[name, "y"], *([n, labels[n % 2]] for n in range(8))])
    output = cli("fit", "new.csv", "--target", "y", "--report", "r.html", *FAST_FIT_OPTIONS).output
    output += cli("evaluate", "new.vicino", "new.csv").output
    output += cli("explain", "new.vicino", "new.csv", "--row", 2).output
    assert "\x1b" not in output
    assert r"<b>$x_[/]\x1b[2J$" in output
    assert r"[red]\x1b]0;t\x07" in output
    text = Path("r.html").read_text("utf-8")
    assert "&lt;script&gt;alert(1)" in text
    assert not re.search("<script|<b>|https?:", text)
    bars = ElementTree.fromstring(base64.b64decode(re.findall(r'base64,([^"]+)', text)[1]))
    assert r"<b>$x_[/]\x1b[2J$" in list(bars.itertext())


def test_regression_report(cli):
    cli("fit", "sizes.csv", "--target", "price", "--report", "r.html", *FAST_FIT_OPTIONS)
    text = Path("r.html").read_text("utf-8")
    assert "<h2>Residuals</h2>" in text
    assert text.count("<img") == 3


def test_sheet_by_name_or_position(cli):
    with xlsxwriter.Workbook("book.xlsx") as book:
        for name, rows in [("Long", 6), ("Short", 4)]:
            table = pl.DataFrame({"x": range(rows), "y": ["a", "b"] * (rows // 2)})
            table.write_excel(book, name)
    fit = ("fit", "book.xlsx", "--target", "y", *FAST_FIT_OPTIONS)
    assert [cli.run_json(*fit, "--sheet", sheet)["rows"] for sheet in ("Short", 2, 1)] == [4, 4, 6]
    assert "sheets ['Long', 'Short']; pass --sheet" in cli(*fit).stderr


def test_parquet_types_round_trip(cli):
    n = pl.int_range(8)
    table = pl.select(
        day=pl.date(2024, 1, n + 1),
        moment=pl.datetime(2024, 1, 1, n, time_zone="Europe/Rome"),
        clock=pl.time(n),
        span=pl.duration(days=n),
        money=(n / 4).cast(pl.Decimal(9, 2)),
        level=(n % 3).cast(pl.String).cast(pl.Enum(["2", "1", "0"])),
        flag=pl.when(n > 0).then(n > 3),
        tags=pl.concat_list(n, n),
        y=n % 2,
    )
    table.write_parquet("t.parquet")
    cli("fit", "t.parquet", "--target", "y", "--report", "r.html", *FAST_FIT_OPTIONS)
    cli("predict", "t.vicino", "t.parquet", "-o", "out.parquet")
    assert pl.read_parquet("out.parquet")[:, :10].equals(table.with_columns(prediction="y"))
    cli("predict", "t.vicino", "t.parquet", "-o", "out.xlsx")
    assert (
        cli.run_json("explain", "t.vicino", "t.parquet", "--row", 3)["neighbors"][0]["distance"]
        == 0
    )


def test_default_path_never_replaces_a_model_of_another_target(cli, write_file):
    write_file("not a model", "fruit-mass_g.vicino")
    paths = [
        cli.run_json("fit", "examples/fruit.csv", "--target", target, *FAST_FIT_OPTIONS)["model"]
        for target in ("fruit", "mass_g", "FRUIT", "mass_g")
    ]
    assert paths == ["fruit.vicino", "fruit-mass_g-2.vicino"] * 2
    assert [vicino.load(path).target_name_ for path in paths[:2]] == ["fruit", "mass_g"]


def test_time_options_and_validation_summary(cli, write_file):
    lines = [
        f"2024-{n // 84 + 1:02}-{n // 3 % 28 + 1:02},{n * 7 % 11},{n // 3 * 37 % 17}.5\n"
        for n in range(200)
    ]
    file = write_file("day,x,y\n" + "".join(lines))
    command = ("fit", file, "--target", "y", *FAST_FIT_OPTIONS)
    for options in (["--time", "DAY"], ["--time", "day", "--ignore", "day"]):
        summary = cli.run_json(*command, *options)
        assert (summary["validation"], summary["time_column"]) == ("time", "day")
    assert cli.run_json(*command, "--no-time")["validation"] == "random"
    output = cli(*command, "--time", "day", "--report", "report.html").stdout
    for text in (output, Path("report.html").read_text("utf-8")):
        assert "later rows predicted from earlier ones" in text
    cli(*command, "--time", "day", "--no-time", status=2)
    assert "--time: " in cli.get_error(*command, "--time", "absent")


def test_summary_counts_duplicates(cli, write_file):
    text = Path("examples/wine.csv").read_text("utf-8")
    file = write_file(text + "".join(text.splitlines(keepends=True)[-50:]))
    assert "50 duplicate rows" in cli("fit", file, "--target", "cultivar", *FAST_FIT_OPTIONS).stdout


def test_model_holds_no_value_of_an_ignored_column(cli, write_file):
    lines = [f"private{n}@example.org,0{n + 7770000},{n % 7},{n % 2}\n" for n in range(40)]
    cli("fit", write_file("email,phone,x,y\n" + "".join(lines)), "--target", "y", *FAST_FIT_OPTIONS)
    assert not re.search(rb"private|07770", Path("new.vicino").read_bytes())
