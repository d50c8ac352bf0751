import pytest


def test_evaluate_classification(cli, write_file):
    write_file("size,band\n1,small\n2,SMALL\n3,large\n12,large\n5,\n")
    scores = cli.run_json("evaluate", "band.vicino", "new.csv")
    assert (scores["rows"], scores["accuracy"], scores["baseline"]) == (4, 0.75, 0.5)
    assert scores["classes"][0] == {"label": "large", "rows": 2, "recall": 0.5, "precision": 1}
    lines = [line.split() for line in cli("evaluate", "band.vicino", "new.csv").stdout.splitlines()]
    assert lines[-3:-1] == [["large", "1", "1"], ["small", "0", "2"]]


def test_evaluate_regression(cli, write_file):
    scores = cli.run_json("evaluate", "price.vicino", write_file("size,price\n1.4,18\n2.4,21\n"))
    assert [scores["mae"], scores["rmse"], scores["r2"]] == pytest.approx(
        [3.5, 12.5**0.5, 1 - 25 / 4.5]
    )
    assert [scores["residuals"][end] for end in ("min", "max")] == pytest.approx([-4, 3])
    assert "3.5 MAE" in cli("evaluate", "price.vicino", "new.csv").stdout


def test_evaluate_reports_training_file_and_unseen_labels(cli, write_file):
    evaluate = ("evaluate", "band.vicino")
    assert "the training file" in cli(*evaluate, "sizes.csv").stderr
    assert "['tiny'], count as" in cli(*evaluate, write_file("size,band\n1,tiny\n2,small\n")).stderr
    assert "the file has ['small.']" in cli.get_error(
        *evaluate, write_file("size,band\n1,small.\n")
    )
    assert "no column 'band'" in cli.get_error(*evaluate, write_file("size\n1\n"))


def test_explain(cli, write_file):
    explain = (
        "explain",
        "band.vicino",
        write_file("Sizes\n\ntag,size,x\na,1,0\nb,6.4,0\n"),
        "--row",
    )
    result = cli.run_json(*explain, 2)
    assert (result["line"], result["prediction"], result["values"]["tag"]) == (5, "small", "b")
    neighbors = [(n["row"], n["id"], n["target"], n["vote"]) for n in result["neighbors"]]
    assert neighbors == [(6, "006", "small", 0.5), (7, "007", "large", 0.5)]
    lines = [line.split() for line in cli(*explain, 2, "--top", 1).stdout.splitlines()]
    assert lines[4:6] == [["query", "b", "6.4"], ["6", "small", "50.0%", "0.03636", "006", "6"]]
    assert cli.get_error(*explain, 3) == "error: --row is 3, but the last row of new.csv is 2"


def test_neighbors_of_each_row(cli, write_file):
    write_file("name,x\na,0\nb,1\nc,10\n")
    rows = cli.run_csv("neighbors", "new.csv", "-k", 1, "--id", "name", "--metric", "gower")
    assert rows.select("query_id", "name", "neighbor_row").rows() == [
        ("a", "b", "2"),
        ("b", "a", "1"),
        ("c", "b", "2"),
    ]
    assert rows["distance"].cast(float).to_list() == pytest.approx([0.1, 0.1, 0.9])
    assert "-k is 5, but there are only 2" in cli.get_error("neighbors", "new.csv")


def test_neighbors_of_queries(cli, write_file):
    training_file = write_file("distance,x\na,0\nb,1\nc,10\n", "train.csv")
    command = (
        "neighbors",
        training_file,
        "--query",
        write_file("x\n9\n0.2\n"),
        "-k",
        2,
        "--ignore",
        "distance",
    )
    assert cli.run_csv(*command).select("query_row_2", "rank_2", "distance").rows() == [
        ("1", "1", "c"),
        ("1", "2", "b"),
        ("2", "1", "a"),
        ("2", "2", "b"),
    ]
    assert "also an input" in cli.get_error(*command, "-o", "new.csv")
