"""The commands and their options. Each imports its implementation lazily, for a fast --help."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Exit, Option, Typer

from vicino import __version__
from vicino.cli import options
from vicino.cli.error_handling import handle_errors

app = Typer(
    help="""Predict a column of a table from its nearest neighbours, and explain the predictions.

    \b
    Examples:
      vicino fit wine.csv --target cultivar --report report.html
      vicino predict wine.vicino new.csv --output predicted.xlsx
      vicino explain wine.vicino new.csv --row 1
    """,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich's help takes three times as long to appear
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False,
) -> None:
    if version:
        print(f"vicino {__version__}")
        raise Exit


@app.command()
def fit(
    file: options.File,
    target: Annotated[str, options.make_column_option("--target", "The column to predict.")],
    model: Annotated[
        Path | None,
        Option(metavar="PATH", help="The model file to write. By default, ./NAME.vicino."),
    ] = None,
    report: Annotated[Path | None, Option(metavar="PATH", help="Write an HTML report.")] = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        Option(help="By default, inferred from the target."),
    ] = None,
    k: Annotated[
        int | None,
        options.make_count_option("-k", "--k", help="The number of neighbours. By default, tuned."),
    ] = None,
    metric: options.Metric = "mixed",
    weights: Annotated[
        Literal["uniform", "distance", "inverse_square", "softmax", "triangular"] | None,
        Option(help="The distance weighting. By default, tuned."),
    ] = None,
    aggregate: Annotated[
        Literal["mean", "median", "linear"] | None,
        Option(help="The aggregation of a regression's targets. By default, tuned."),
    ] = None,
    column_weights: Annotated[
        Literal["learn", "equal"], Option(help="Learning needs --metric mixed.")
    ] = "learn",
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    id_column: options.Id = None,
    group: Annotated[
        str | None,
        options.make_column_option("--group", "Rows that share its value are held out together."),
    ] = None,
    time_column: Annotated[
        str | None,
        options.make_column_option(
            "--time",
            "Validate on later rows. By default, detected among the date columns.",
        ),
    ] = None,
    no_time: Annotated[
        bool, Option("--no-time", help="Use random splits, even with a date column.")
    ] = False,
    sheet: options.Sheet = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    as_json: options.Json = False,
) -> None:
    """Fit a model to a table, and estimate its score.

    \b
    Examples:
      vicino fit wine.csv --target cultivar
      vicino fit flats.xlsx --target price --ignore notes --report report.html
      vicino fit visits.csv --target outcome --group patient --model outcome.vicino
    """
    if aggregate and task == "classification":
        raise BadParameter("it applies only to --task regression", param_hint="--aggregate")
    if time_column is not None and no_time:
        raise BadParameter("it cannot be combined with --no-time", param_hint="--time")
    read_options = options.build_read_options(
        sheet, header, encoding, separator, decimal, day_first
    )
    with handle_errors():
        from vicino.cli.commands.fit import run_fit
        from vicino.cli.training_data import ColumnRoles

        roles = ColumnRoles(target, id_column, group, ignore or [], categorical or [], time_column)
        parameters = {
            "n_neighbors": k,
            "weights": weights,
            "distance": metric,
            "column_weights": column_weights,
            **({"time_column": None} if no_time else {}),
            **({"aggregate": aggregate} if aggregate else {}),
        }
        task = task or ("regression" if aggregate else None)
        run_fit(file, read_options, roles, task, parameters, model, report, as_json)


@app.command()
def predict(
    model: options.Model,
    files: Annotated[
        list[str], Argument(metavar="FILE", help="One or more tables, or a quoted glob pattern.")
    ],
    output: options.Output = None,
    coverage: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Add prediction sets or intervals with this coverage."),
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Distribute the files over a Dask cluster.")
    ] = None,
    sheet: options.Sheet = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    as_json: options.RowsJson = False,
) -> None:
    """Add predictions to the rows of a table.

    With several files or --scheduler, --output is a directory with one file per input.

    \b
    Examples:
      vicino predict wine.vicino new.csv
      vicino predict wine.vicino new.csv --coverage 0.9 --output predicted.xlsx
      vicino predict wine.vicino 'parts/*.parquet' --output predicted
    """
    if coverage is not None and not 0 < coverage < 1:
        raise BadParameter(
            "expected a fraction between 0 and 1, such as 0.9", param_hint="--coverage"
        )
    read_options = options.build_read_options(
        sheet, header, encoding, separator, decimal, day_first
    )
    with handle_errors():
        from vicino.cli.commands.predict import run_predict

        run_predict(model, files, read_options, output, coverage, scheduler, as_json)


@app.command()
def evaluate(
    model: options.Model,
    file: options.File,
    sheet: options.Sheet = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    as_json: options.Json = False,
) -> None:
    """Score a model on a table that includes the target column.

    \b
    Examples:
      vicino evaluate wine.vicino new.csv
      vicino evaluate wine.vicino new.csv --json
    """
    read_options = options.build_read_options(
        sheet, header, encoding, separator, decimal, day_first
    )
    with handle_errors():
        from vicino.cli.commands.evaluate import run_evaluate

        run_evaluate(model, file, read_options, as_json)


@app.command()
def explain(
    model: options.Model,
    file: options.File,
    row: Annotated[
        int, options.make_count_option(help="The row to explain; 1 is the first below the header.")
    ],
    top: Annotated[
        int, options.make_count_option(help="The number of neighbours to show; --json has all.")
    ] = 10,
    sheet: options.Sheet = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    as_json: options.Json = False,
) -> None:
    """Show the neighbours that determine one row's prediction.

    \b
    Examples:
      vicino explain wine.vicino new.csv --row 3
    """
    read_options = options.build_read_options(
        sheet, header, encoding, separator, decimal, day_first
    )
    with handle_errors():
        from vicino.cli.commands.explain import run_explain

        run_explain(model, file, read_options, row, top, as_json)


@app.command()
def neighbors(
    file: options.File,
    query: Annotated[
        str | None,
        Option(metavar="FILE", help="The query rows. By default, each row of FILE."),
    ] = None,
    k: Annotated[
        int, options.make_count_option("-k", "--k", help="The number of neighbours per query.")
    ] = 5,
    output: options.Output = None,
    metric: options.Metric = "mixed",
    ignore: options.Ignore = None,
    categorical: options.Categorical = None,
    id_column: options.Id = None,
    sheet: options.Sheet = None,
    header: options.Header = None,
    encoding: options.Encoding = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    day_first: options.DayFirst = None,
    as_json: options.RowsJson = False,
) -> None:
    """Find the nearest neighbours of each row, with no target.

    \b
    Examples:
      vicino neighbors customers.csv -k 1 --id email
      vicino neighbors wine.csv --query new.csv -k 3 --output similar.xlsx
    """
    read_options = options.build_read_options(
        sheet, header, encoding, separator, decimal, day_first
    )
    with handle_errors():
        from vicino.cli.commands.neighbors import run_neighbors
        from vicino.cli.training_data import ColumnRoles

        roles = ColumnRoles(None, id_column, None, ignore or [], categorical or [])
        run_neighbors(file, query, read_options, roles, k, metric, output, as_json)
