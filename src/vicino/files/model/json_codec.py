"""Encode values as JSON and tensors. Other types are written as {"$": [tag, *parts]}.

The tags are an allowlist, so a file can construct only the types that are listed here.
"""

import datetime as dt
import json
import math
import re
import sys
import zoneinfo
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

import numpy as np
from numpy import ndarray
from sklearn import model_selection

from vicino.files.model.container import Tensors
from vicino.files.model.validation import check_field

MAX_INLINE_LIST_LENGTH = 1000  # a longer list goes into a tensor, as the header is limited
_JSON_SCALAR_TYPES = {type(None), bool, int, str}
MAX_RANGE_LENGTH = 1 << 20
_K_FOLD_PARAMS = ("n_splits", "shuffle", "random_state")
_SHUFFLE_SPLIT_PARAMS = ("n_splits", "test_size", "train_size", "random_state")
_SPLITTER_PARAMS = {
    model_selection.KFold: _K_FOLD_PARAMS,
    model_selection.StratifiedKFold: _K_FOLD_PARAMS,
    model_selection.GroupKFold: _K_FOLD_PARAMS,
    model_selection.StratifiedGroupKFold: _K_FOLD_PARAMS,
    model_selection.RepeatedKFold: ("n_splits", "n_repeats", "random_state"),
    model_selection.RepeatedStratifiedKFold: ("n_splits", "n_repeats", "random_state"),
    model_selection.ShuffleSplit: _SHUFFLE_SPLIT_PARAMS,
    model_selection.StratifiedShuffleSplit: _SHUFFLE_SPLIT_PARAMS,
    model_selection.GroupShuffleSplit: _SHUFFLE_SPLIT_PARAMS,
    model_selection.TimeSeriesSplit: ("n_splits", "max_train_size", "test_size", "gap"),
    model_selection.LeaveOneOut: (),
    model_selection.LeavePOut: ("p",),
    model_selection.LeaveOneGroupOut: (),
    model_selection.LeavePGroupsOut: ("n_groups",),
    model_selection.PredefinedSplit: ("test_fold",),
}


class SerializationError(ValueError):
    """A value has no encoding."""

    def __init__(self, value: object) -> None:
        self.value = value
        self.keys: list[str] = []  # the path to `value` in the document


def encode_value(value: Any, tensors: Tensors) -> Any:
    """Return `value` as JSON types, and add its arrays to `tensors`."""
    cls = type(value)
    if cls in _JSON_SCALAR_TYPES or (cls is float and math.isfinite(value)):
        return value
    if cls is list:
        has_only_scalars = _JSON_SCALAR_TYPES.issuperset(map(type, value))
        items = value if has_only_scalars else [encode_value(item, tensors) for item in value]
        if len(items) <= MAX_INLINE_LIST_LENGTH:
            return items
        text = json.dumps(items, separators=(",", ":")).encode()
        return {"$": ["list", encode_value(np.frombuffer(text, np.uint8), tensors)]}
    if isinstance(value, dict) and all(type(key) is str and key != "$" for key in value):
        return {key: _encode_field(key, item, tensors) for key, item in value.items()}
    if cls is ndarray and value.dtype.kind in "biuf" and value.itemsize <= 8:
        name = str(len(tensors))
        tensors[name] = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
        return {"$": ["tensor", name]}
    if hasattr(cls, "__array__") and not issubclass(cls, np.generic) and cls not in _ENCODERS:
        return encode_value(np.asarray(value), tensors)  # such as a Series of column weights
    return {"$": encode_value(_decompose_value(value), tensors)}


def _encode_field(key: str, value: Any, tensors: Tensors) -> Any:
    try:
        return encode_value(value, tensors)
    except SerializationError as error:
        error.keys.insert(0, key)
        raise


def _decompose_value(value: Any) -> list[Any]:
    """Return a tag, followed by the arguments of its entry in `_DECODERS`."""
    cls, pandas = type(value), sys.modules.get("pandas")
    if cls in _ENCODERS:
        return _ENCODERS[cls](value)
    if cls in _SPLITTER_PARAMS:
        attributes = vars(value) | getattr(value, "cvargs", {})
        return [
            "splitter",
            cls.__name__,
            {name: attributes[name] for name in _SPLITTER_PARAMS[cls]},
        ]
    if isinstance(value, dict):
        return ["map", list(value), list(value.values())]
    if isinstance(value, np.generic):
        return ["scalar", np.array([value])]
    if pandas is not None:
        if cls is pandas.Timestamp:
            return ["timestamp", value.to_datetime64(), value.tzinfo]
        if cls is pandas.Timedelta:
            return ["span", value.to_timedelta64()]
        if cls is pandas.Period:
            return ["period", value.ordinal, value.freqstr]
        if cls is pandas.Interval:
            return ["interval", value.left, value.right, value.closed]
        if value is pandas.NA or value is pandas.NaT:
            return ["missing", value is pandas.NaT]
    if isinstance(value, dt.tzinfo):
        if key := getattr(value, "key", None) or getattr(value, "zone", None):  # or from pytz
            return ["zone", key]
        if (offset := value.utcoffset(None)) is not None:
            return ["offset", offset]
    raise SerializationError(value)


def _decompose_array(array: ndarray) -> list[Any]:
    if array.dtype.kind == "O":
        return ["objects", list(array.shape), array.ravel().tolist()]
    if array.dtype == np.dtypes.StringDType():
        return ["strings", array.astype(object)]
    if array.dtype.kind not in "USMm":
        raise SerializationError(array)
    array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
    code_units = {"U": "<u4", "S": "u1"}.get(array.dtype.kind, "<i8")
    return ["view", array.dtype.str[1:], array[..., None].view(code_units)]


_ENCODERS: dict[type, Callable[[Any], list[Any]]] = {
    ndarray: _decompose_array,
    np.ma.MaskedArray: lambda v: ["masked", v.data, np.ma.getmaskarray(v)],
    np.random.RandomState: lambda v: ["random_state", *_get_mt19937_state(v)],
    float: lambda v: ["float", repr(v)],
    tuple: lambda v: ["tuple", list(v)],
    range: lambda v: ["range", v.start, v.stop, v.step],
    bytes: lambda v: ["bytes", v.hex()],
    Decimal: lambda v: ["decimal", str(v)],
    UUID: lambda v: ["uuid", str(v)],
    dt.date: lambda v: ["date", v.isoformat()],
    dt.time: lambda v: ["time", v.replace(tzinfo=None).isoformat(), v.tzinfo],
    dt.datetime: lambda v: ["datetime", v.replace(tzinfo=None).isoformat(), v.tzinfo, v.fold],
    dt.timedelta: lambda v: ["timedelta", v.days, v.seconds, v.microseconds],
}


def _get_mt19937_state(generator: np.random.RandomState) -> list[Any]:
    state: Any = generator.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        raise SerializationError(generator)
    return [state["state"]["key"], state["state"]["pos"], state["has_gauss"], state["gauss"]]


def decode_document(document: str | bytes, tensors: Tensors) -> Any:
    def decode_object(fields: dict[str, Any]) -> Any:
        if "$" not in fields:
            return fields
        check_field(type(fields["$"]) is list, "a tagged value")
        tag, *parts = fields["$"]
        if tag == "tensor":
            tensor = tensors[parts[0]]
            return tensor.view(np.uint8).astype(bool) if tensor.dtype == bool else tensor
        if tag == "list":
            return decode_document(parts[0].tobytes(), tensors)
        check_field(range not in map(type, parts), f"a part of {tag!r}")
        return _DECODERS[tag](*parts)

    return json.loads(document, object_hook=decode_object)


def check_range_lengths(value: Any) -> None:
    """Refuse a long range outside the parameters: it can stand for more items than memory holds."""
    check_field(type(value) is not range or len(value) <= MAX_RANGE_LENGTH, "a range")
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "settings"]
    if isinstance(value, list | tuple):
        for item in value:
            if isinstance(item, dict | list | tuple | range):
                check_range_lengths(item)


def _decode_view(dtype: str, code_units: ndarray) -> ndarray:
    check_field(re.fullmatch(r"[US][1-9]\d*|[Mm]8(\[\d*[a-zA-Z]+\])?", dtype), "an array's type")
    is_text = code_units.dtype == np.uint32 and code_units.max(initial=0) <= sys.maxunicode
    check_field(is_text or dtype[0] != "U", "text")
    return code_units.view("<" + dtype).squeeze(-1)


def _decode_random_state(key: ndarray, position: int, has_gauss: int, gauss: float) -> Any:
    # NumPy trusts `position`.
    check_field(key.shape == (624,) and 0 <= position <= 624, "random_state")
    generator = np.random.RandomState()
    generator.set_state(("MT19937", key, position, has_gauss, gauss))
    return generator


@cache
def _decode_zone(key: str) -> dt.tzinfo:
    # ZoneInfo would look for any other name among the installed packages.
    check_field(key in zoneinfo.available_timezones(), f"the time zone {key!r}")
    return zoneinfo.ZoneInfo(key)


def _import_pandas() -> Any:
    try:
        import pandas
    except ImportError:
        raise ImportError("This model's labels are pandas values. Install pandas.") from None
    return pandas


def _decode_timestamp(instant: np.datetime64, zone: dt.tzinfo | None) -> Any:
    timestamp = _import_pandas().Timestamp(instant)
    # Given a name, pandas uses its default zone class, without which dtypes compare unequal.
    zone_or_name = zone.key if isinstance(zone, zoneinfo.ZoneInfo) else zone
    return timestamp if zone is None else timestamp.tz_localize("UTC").tz_convert(zone_or_name)


_DECODERS: dict[str, Callable[..., Any]] = {
    "objects": lambda shape, items: np.fromiter(items, object, len(items)).reshape(shape),
    "strings": lambda objects: objects.astype(np.dtypes.StringDType()),
    "view": _decode_view,
    "masked": lambda data, mask: np.ma.array(data.view(), mask=mask.view()),
    "scalar": lambda array: array[0],
    "map": lambda keys, values: dict(zip(keys, values, strict=True)),
    "float": float,
    "tuple": lambda items: tuple(list.copy(items)),
    "range": range,
    "bytes": bytes.fromhex,
    "decimal": Decimal,
    "uuid": UUID,
    "date": dt.date.fromisoformat,
    "time": lambda text, zone: dt.time.fromisoformat(text).replace(tzinfo=zone),
    "datetime": lambda text, zone, fold: dt.datetime.fromisoformat(text).replace(
        tzinfo=zone, fold=fold
    ),
    "timedelta": dt.timedelta,
    "zone": _decode_zone,
    "offset": dt.timezone,
    "timestamp": _decode_timestamp,
    "span": lambda span: _import_pandas().Timedelta(span),
    "period": lambda ordinal, unit: _import_pandas().Period(ordinal=ordinal, freq=unit),
    "interval": lambda left, right, closed: _import_pandas().Interval(left, right, closed),
    "missing": lambda is_time: _import_pandas().NaT if is_time else _import_pandas().NA,
    "random_state": _decode_random_state,
    "splitter": lambda name, params: {s.__name__: s for s in _SPLITTER_PARAMS}[name](**params),
}
