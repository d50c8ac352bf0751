"""The arguments and options that several commands share."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option


def _validate_header(text: str | None) -> str | None:
    if text not in (None, "yes", "no") and not str(text).isdecimal():
        raise BadParameter("expected yes, no, or the header's line number")
    return text


def _validate_encoding(name: str | None) -> str | None:
    try:
        return name and codecs.lookup(name).name
    except LookupError:
        raise BadParameter(f"there is no encoding {name!r}; try utf-8 or cp1252") from None


def _parse_separator(text: str | None) -> str | None:
    text = "\t" if text in ("tab", r"\t") else text
    if text and len(text.encode()) > 1:
        raise BadParameter("expected one ASCII character, or tab")
    return text


def make_column_option(flag: str, help: str) -> Any:
    return Option(flag, metavar="COLUMN", help=help)


def make_count_option(*flags: str, help: str) -> Any:
    return Option(*flags, metavar="N", min=1, help=help)


File = Annotated[
    str,
    Argument(
        metavar="FILE", help="CSV or other text, xlsx, xls, ods, Parquet, JSON or ARFF; - is stdin."
    ),
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file that `vicino fit` wrote.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="PATH", help="A .csv, .tsv, .parquet, .xlsx or .jsonl file."),
]
RowsJson = Annotated[
    bool, Option("--json", help="Print JSON Lines, not CSV; with --output, print a summary.")
]

Metric = Annotated[
    Literal["mixed", "gower", "hamming", "euclidean"], Option(help="The distance between rows.")
]
Ignore = Annotated[
    list[str] | None, make_column_option("--ignore", "Exclude a column. Repeatable.")
]
Categorical = Annotated[
    list[str] | None,
    make_column_option("--categorical", "Read a column as categories, verbatim. Repeatable."),
]
Id = Annotated[
    str | None, make_column_option("--id", "The row identifier, which is not a feature.")
]

Sheet = Annotated[
    str | None, Option(metavar="NAME", help="A sheet's name or position. By default, the largest.")
]
Header = Annotated[
    str | None,
    Option(
        metavar="yes|no|LINE",
        callback=_validate_header,
        help="Whether there is a header, or its line.",
    ),
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", callback=_validate_encoding, help="Such as utf-8 or cp1250.")
]
Separator = Annotated[
    str | None, Option(metavar="CHAR", callback=_parse_separator, help="Such as ';' or tab.")
]
Decimal = Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.")
]


def build_read_options(
    sheet: str | None,
    header: str | None,
    encoding: str | None,
    separator: str | None,
    decimal: str | None,
    day_first: bool | None,
) -> Any:
    """Return the flags as `ReadOptions`. Importing that type would import polars."""
    return {
        "sheet": sheet,
        "header": header and (int(header) if header.isdecimal() else header == "yes"),
        "encoding": encoding,
        "separator": separator,
        "decimal": decimal,
        "day_first": day_first,
    }
