"""Parse dates from text, for files and data frames. An unparsable value becomes null."""

import polars as pl

DATETIME = pl.Datetime("us")
FIRST_TWO_DIGIT_YEAR = 1930  # as in Excel: 30 is 1930, and 29 is 2029

_TIME = r"(?i)[T ,]+(\d{1,2}:\d\d.*)$"
_TIME_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f %#z", "%H:%M %#z")
_ISO_FORMATS = ("%F", "%F %T%.f", "%FT%T%.f")


def parse_datetimes(text: pl.Series, day_first: bool) -> pl.Series:
    """Parse dates with an optional time of day. A time with an offset is converted to UTC."""
    if text.str.contains(r"^\d{4}-").all():
        for iso_format in _ISO_FORMATS:
            if text.drop_nulls().head(1).str.strptime(DATETIME, iso_format, strict=False).count():
                datetimes = text.str.strptime(DATETIME, iso_format, strict=False)
                if datetimes.null_count() == text.null_count():
                    return datetimes
    date_formats = {
        r"^\d{4}[-/.]\d\d?[-/.]\d\d?$": "%Y-%m-%d",
        r"^\d\d?[-/]\d\d?[-/](\d\d){1,2}$": "%d-%m-%Y" if day_first else "%m-%d-%Y",
        r"^(\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d)$": "%d-%m-%Y",
        r"^\d\w*\W+\p{L}+\W+(\d\d){1,2}$": "%d-%B-%Y",
        r"^\p{L}+\W+\d\w*\W+\d{4}$": "%B-%d-%Y",
    }
    text = text.str.normalize("NFKC")
    date_text = text.str.replace(_TIME, "")
    normalized = date_text.str.replace(r"(\d)(?:st|nd|rd|th)", "${1}").str.replace_all(r"\W+", "-")
    for century, decades in (("19", "3-9"), ("20", "0-2")):  # see FIRST_TWO_DIGIT_YEAR
        short_year = rf"^(\d\d?-\w+-)([{decades}]\d)$"
        normalized = normalized.str.replace(short_year, "${1}" + century + "${2}")
    dates = pl.coalesce(
        pl.when(matches).then(normalized.str.to_date(date_format, strict=False))
        for pattern, date_format in date_formats.items()
        if (matches := date_text.str.contains(pattern)).any() or date_format == "%Y-%m-%d"
    )
    times = text.str.extract(_TIME).str.replace(r" ?(UTC|GMT)$", "Z").fill_null("00:00")
    timestamps = dates.cast(pl.String) + " " + pl.lit(times)
    candidates = (
        timestamps.str.to_datetime(f"%F {time_format}", time_unit="us", strict=False).cast(DATETIME)
        for time_format in _TIME_FORMATS
    )
    return pl.select(pl.coalesce(candidates)).to_series()
