"""Warnings that point at the user's code, however many frames of this package lie between."""

import os
import warnings
from pathlib import Path

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


def warn_caller(message: str | Warning, category: type[Warning] = UserWarning) -> None:
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_PREFIX,))
