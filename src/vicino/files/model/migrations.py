"""Upgrade the content of an older file, one format version at a time."""

from collections.abc import Callable

from vicino.files.model.validation import Record, validate_integer


def _upgrade_version_1(content: Record) -> None:
    """Add the columns' flags, the method of validation and a table classifier's smoothing."""
    name, record = content["estimator"], content["model"]
    for column in record.get("columns", []):
        column["is_row_id"] = column["reason"] == "a row id: named like one, and never repeats"
        column["is_time_of_day"] = column["reason"] == "times of day"
        column["day_first"] = None
    if name in ("TableClassifier", "TableRegressor"):
        groups = record["search"]["folds"]["groups"]
        record["validation"] = "random" if groups is None else "groups"
        record |= {"time_column": None, "duplicate_count": 0, "smoothing": 0.0}
        record["settings"]["time_column"] = None
        record["search"]["folds"]["duplicate_count"] = 0
    elif name in ("KNeighborsClassifierCV", "KNeighborsRegressorCV"):
        record["folds"]["duplicate_count"] = 0


# Entry i upgrades version i + 1, so adding a migration raises the version that is written.
MIGRATIONS: list[Callable[[Record], None]] = [_upgrade_version_1]
CURRENT_VERSION = len(MIGRATIONS) + 1


def upgrade_content(content: Record) -> None:
    """Change a decoded document, in place, to the current version."""
    version = validate_integer(content.get("version", 1), "version", 1, CURRENT_VERSION)
    for migrate in MIGRATIONS[version - 1 :]:
        migrate(content)
