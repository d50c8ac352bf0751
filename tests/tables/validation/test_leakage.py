import numpy as np
import pandas as pd
import pytest
from table_helpers import convert_frame, infer_frame_columns

from vicino.tables.validation.leakage import find_leaking_columns


def find_leaks(data, y, kinds=None, is_regression=False):
    frame = pd.DataFrame(data)
    columns = infer_frame_columns(frame, kinds)
    values = convert_frame(frame, columns)
    return find_leaking_columns(columns, values, y, is_regression=is_regression)


@pytest.mark.parametrize("is_regression", [False, True])
def test_function_of_target_leaks(is_regression):
    rng = np.random.default_rng(0)
    y = np.sort(rng.normal(size=200) if is_regression else rng.integers(4, size=200))
    data = {"leak": -3 * y, "useful": y + rng.normal(size=200), "odd": np.arange(200) % 2}
    assert find_leaks(data, y, is_regression=is_regression) == ["leak"]


def test_subtype_of_class_leaks():
    subtype = np.arange(60) % 10
    data = {"subtype": subtype.astype(str), "other": np.arange(60) % 7}
    assert find_leaks(data, subtype % 3, {"subtype": "category"}) == ["subtype"]


def test_rare_class_causes_no_false_positive():
    is_rare = np.arange(5000) % 250 == 0
    assert find_leaks({"flag": is_rare, "other": np.arange(5000) % 7}, is_rare * 1) == ["flag"]
