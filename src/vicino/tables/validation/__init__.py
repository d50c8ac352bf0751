"""Validation whose scores describe new rows.

- `holdout`: the splits behind the estimated score, and the score with its standard error.
- `time_splits`: forward splits, which predict later rows from earlier ones.
- `time_detection`: whether a date column calls for forward splits.
- `leakage`: columns that are the target, or almost determine it.
"""
