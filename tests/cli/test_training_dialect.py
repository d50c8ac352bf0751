"""Prediction resolves what a short file leaves ambiguous from the training file."""

import pytest

import vicino

FIT_OPTIONS = ("--target", "y", "-k", 1, "--weights", "uniform", "--metric", "gower")


def predict_labels(cli, write_file, text, *flags):
    return cli.run_csv("predict", "train.vicino", write_file(text), *flags)["prediction"].to_list()


def remove_dialect_from_model():
    vicino.save(vicino.load("train.vicino"), "train.vicino", notes={"file": "train.csv"})


@pytest.mark.parametrize(
    ("date_format", "expected", "opposite_flag"),
    [("{1}/{0}/2024", "month 2", "--month-first"), ("{0}/{1}/2024", "month 1", "--day-first")],
)
def test_date_order(cli, write_file, date_format, expected, opposite_flag):
    rows = [
        f"{date_format.format(month, day)},month {month}\n"
        for month in (1, 2)
        for day in (1, 2, 20)
    ]
    cli("fit", write_file("day,y\n" + "".join(rows), "train.csv"), *FIT_OPTIONS)
    assert predict_labels(cli, write_file, "day\n1/2/2024\n") == [expected]
    assert predict_labels(cli, write_file, "day\n1/2/2024\n", opposite_flag) != [expected]


def test_decimal_mark(cli, write_file):
    cli("fit", write_file("x;y\n" + "1,5;low\n1.200,5;high\n" * 3, "train.csv"), *FIT_OPTIONS)
    assert predict_labels(cli, write_file, "x;note\n1.234;a\n") == ["high"]
    assert predict_labels(cli, write_file, "x;note\n1.234;a\n", "--decimal", ".") == ["low"]
    assert predict_labels(cli, write_file, "x,note\n1.234,a\n") == ["low"]


def test_missing_token_in_text_column(cli, write_file):
    cli("fit", write_file("color,y\n" + "red,a\nblue,a\n?,b\n" * 3, "train.csv"), *FIT_OPTIONS)
    assert predict_labels(cli, write_file, "color\n?\nNA\nRED\n") == ["b", "b", "a"]


def test_model_without_dialect_keeps_its_tokens_and_years(cli, write_file):
    rows = "1/20/1975,x,a\n1/20/1999,x,b\n1/20/2065,x,c\n1/20/1975,?,d\n" * 3
    cli("fit", write_file("day,tag,y\n" + rows, "train.csv"), *FIT_OPTIONS, "--categorical", "tag")
    text = "day,tag\n1/20/65,x\n1/20/1965,x\n1/20/75,?\n"
    assert predict_labels(cli, write_file, text) == ["a", "a", "d"]
    remove_dialect_from_model()
    assert predict_labels(cli, write_file, text) == ["c", "a", "d"]


def test_type_flag_is_suggested_only_at_fit(cli, write_file):
    rows = "x,y\n" + "".join(f"{index},{'ab'[index % 2]}\n" for index in range(20))
    assert cli.get_error("fit", write_file(rows + "ten,a\n"), *FIT_OPTIONS).endswith(
        "--categorical 'x'"
    )
    cli("fit", write_file(rows, "train.csv"), *FIT_OPTIONS)
    assert cli.get_error("predict", "train.vicino", "new.csv").endswith("correct or empty the cell")


def test_arff_nominal_columns(cli, write_file):
    header = "@relation r\n@attribute x {-1,1.5}\n@attribute y {0,1}\n@data\n"
    summary = cli.run_json(
        "fit", write_file(header + "-1,0\n1.5,1\n" * 3, "train.arff"), *FIT_OPTIONS
    )
    assert summary["columns"][0]["kind"] == "category"
    assert cli.run_json("evaluate", "train.vicino", "train.arff")["accuracy"] == 1


@pytest.mark.parametrize(
    "labels", [("1", "1.50"), ("1,5", "2,5"), ("0%", "10%"), ("13/01/2024", "14/01/2024")]
)
def test_parsed_labels_keep_their_spelling(cli, write_file, labels):
    rows = "".join(f"{x};{labels[x > 2]}\n" for x in range(6))
    cli("fit", write_file("x;y\n" + rows, "train.csv"), *FIT_OPTIONS, "--task", "classification")
    assert predict_labels(cli, write_file, "x\n0\n5\n") == list(labels)
    assert cli.run_json("evaluate", "train.vicino", "train.csv")["accuracy"] == 1


@pytest.mark.parametrize(
    ("template", "same_unit", "other_unit"),
    [("{} kg", "50 KG", "50 lb"), ("${}", "50 $", "€50"), ("{} g", "50", "50%")],
)
def test_other_unit_is_refused(cli, write_file, template, same_unit, other_unit):
    rows = f"{template.format(1)},low\n{template.format(60)},high\n" * 3
    cli("fit", write_file("x,y\n" + rows, "train.csv"), *FIT_OPTIONS)
    assert predict_labels(cli, write_file, f"X\n{same_unit}\n") == ["high"]
    error = cli.get_error("predict", "train.vicino", write_file(f"X\n{other_unit}\n"))
    assert "column 'X': the unit is" in error


def test_neighbors_query_uses_dialect_of_main_file(cli, write_file):
    file = write_file("day;x\n01/02/2024;1,5\n02/01/2024;3.750\n20/01/2024;3,75\n", "main.csv")
    query = write_file("day;x\n02/01/2024;3.750\n")
    pairs = cli.run_csv("neighbors", file, "--query", query, "-k", 1)
    assert (pairs["neighbor_row"].item(), float(pairs["distance"].item())) == ("2", 0)


def test_text_target_of_regression_suggests_no_type_flag(cli, write_file):
    file = write_file("x,y\n1,a\n2,b\n3,a\n")
    error = cli.get_error("fit", file, *FIT_OPTIONS, "--task", "regression")
    assert error.endswith("correct or empty the cell")
