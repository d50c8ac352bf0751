"""A model that cannot be saved or loaded raises a clear error, and a failed write loses nothing."""

import json
import os
import pickle
import signal
import subprocess
import sys
import zlib

import numpy as np
import pytest
import safetensors.numpy
from scipy import sparse
from sklearn import neighbors
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import vicino
from vicino.files.atomic import write_atomically
from vicino.files.model import container, json_codec

X, Y = np.arange(24.0).reshape(12, 2), np.arange(12) % 2
posix_only = pytest.mark.skipif(os.name != "posix", reason="requires signals, limits and links")


@pytest.fixture
def path(tmp_path):
    vicino.save(vicino.KNeighborsClassifier(1).fit(X[:2], ["a", "b"]), tmp_path / "model.vicino")
    return tmp_path / "model.vicino"


class CustomSplitter(KFold):
    pass


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (vicino.KNeighborsClassifier(weights=np.ones_like), "weights"),
        (vicino.NearestNeighbors(metric=lambda a, b: abs(a - b).sum()), "metric"),
        (vicino.NearestNeighbors(metric="pyfunc", metric_params={"func": np.dot}), "metric_params"),
        (vicino.KNeighborsRegressorCV([1], weights=["uniform", np.ones_like]), "weights"),
    ],
)
def test_callable_parameter_is_rejected(path, model, name):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"the parameter '{name}'"):
        vicino.save(model.fit(X, Y), path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "value"),
    [("cv", CustomSplitter(3)), ("scoring", lambda model, X, y: model.score(X, y))],
)
def test_model_saves_after_clearing_fit_only_parameter(path, name, value):
    model = vicino.KNeighborsRegressorCV([1, 2], **{name: value}).fit(X, Y)
    with pytest.raises(ValueError, match=rf"set_params\({name}=None\)"):
        vicino.save(model, path)
    vicino.save(model.set_params(**{name: None}), path)
    assert (vicino.load(path).predict_interval(X) == model.predict_interval(X)).all()


def test_unfitted_or_foreign_model_and_invalid_notes_are_rejected(path):
    for unfitted in (vicino.NearestNeighbors, vicino.KNeighborsRegressorCV, vicino.TableRegressor):
        with pytest.raises(NotFittedError):
            vicino.save(unfitted(), path)
    with pytest.raises(TypeError, match="not sklearn"):
        vicino.save(neighbors.KNeighborsClassifier().fit(X, Y), path)
    with pytest.raises(ValueError, match="its notes"):
        vicino.save(vicino.load(path), path, notes={"tags": {1, 2}})


def test_dask_model_is_rejected(path):
    distributed = pytest.importorskip("vicino.dask")
    with pytest.raises(TypeError, match=r"Fit vicino\.KNeighborsClassifier"):
        vicino.save(distributed.KNeighborsClassifier(), path)


def test_truncated_file_is_detected(path):
    content = path.read_bytes()
    for size in range(0, len(content), 7):
        path.write_bytes(content[:size])
        with pytest.raises(
            ValueError, match="truncated" if size > 50 else "truncated|not a vicino"
        ):
            vicino.load(path)


def test_bit_flip_in_any_byte_is_detected(path):
    content = path.read_bytes()
    for offset, byte in enumerate(content):
        path.write_bytes(content[:offset] + bytes([byte ^ 1 << offset % 4]) + content[offset + 1 :])
        with pytest.raises(ValueError, match=r"is damaged|not a vicino|Upgrade"):
            vicino.load(path)


def test_other_format_or_newer_version_is_rejected(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "CURRENT_VERSION", 99)
        container.write(path, "{}", {})
    with pytest.raises(ValueError, match=r"version 99.*Upgrade vicino"):
        vicino.load(path)
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(X), safetensors.numpy.save({"x": X})):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a vicino model file"):
            vicino.load(path)
    with pytest.raises(FileNotFoundError):
        vicino.load(path.with_name("absent"))


def test_file_matches_documented_format(path):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    tensors = safetensors.numpy.load_file(path)
    _, name = json.loads(metadata["document"])["model"]["rows"]["$"]
    assert tensors[name].tolist() == [[0, 1], [2, 3]]
    labels = {"0": "F64 2 2", "1": "I32 2", "2": "U32 2 1", "3": "F64 2"}
    tensor_bytes = b"".join(
        f"{n} {label}".encode() + tensors[n].tobytes() for n, label in labels.items()
    )
    assert int(metadata["crc32"], 16) == zlib.crc32(metadata["document"].encode() + tensor_bytes)


@pytest.fixture(scope="module")
def models():
    table = {"size": X[:, 0], "color": list("abc") * 4}
    search = vicino.KNeighborsRegressorCV([1, 2], cv=2).fit(X, X[:, 0], groups=np.arange(12) // 3)
    search.predict_interval(X)
    return {
        "sparse": vicino.KNeighborsClassifier().fit(sparse.csr_array(X), Y, np.ones(12)),
        "cv": search,
        "table": vicino.TableClassifier([1], column_weights="equal").fit(table, Y),
    }


def rewrite_field(path, field, change):
    """Change the field at a dotted path, and recompute the checksum."""
    content = parent = json_codec.decode_document(*container.read(path))
    *keys, last = (int(key) if key.isdigit() else key for key in field.split("."))
    for key in keys:
        parent = parent[key]
    parent[last] = change(parent[last]) if callable(change) else change
    tensors = {}
    container.write(path, json.dumps(json_codec.encode_value(content, tensors)), tensors)


@pytest.mark.parametrize(
    ("family", "field", "change", "message"),
    [
        ("sparse", "estimator", "os.system", "'os.system' is missing or unknown"),
        ("sparse", "model.metric", "os.system", "metric 'os.system' is not valid"),
        ("sparse", "model.settings.n_neighbors", -1, "n_neighbors"),
        ("sparse", "model.rows", np.ones(12), "shape of rows"),
        ("sparse", "model.rows.indices", lambda a: a + 1, "index in rows.indices"),
        ("sparse", "model.rows.indices", lambda a: a / 2, "type of rows.indices"),
        ("sparse", "model.rows.indptr", lambda a: np.r_[0, 9, a[2:]], "rows.indptr"),
        ("sparse", "model.rows.data", lambda a: a * np.nan, "NaN"),
        ("sparse", "model.pooled_rows", 13, "pooled_rows"),
        ("sparse", "model.targets", lambda a: a - 1, "index in targets"),
        ("sparse", "model.targets", lambda a: a[1:], "shape of targets"),
        ("sparse", "model.sample_weight", np.negative, "sample_weight"),
        ("sparse", "model.classes.0", np.flip, "order of classes"),
        ("sparse", "model.class_totals.0", np.ones(3), "class_totals"),
        ("cv", "model.best_index", 4, "best_index"),
        ("cv", "model.folds.tests.0", lambda a: a + 12, "folds.tests"),
        ("cv", "model.folds.groups", lambda a: a[1:], "folds.groups"),
        ("cv", "model.folds.most_neighbors", 7, "most_neighbors"),
        ("table", "model.values", lambda a: a[:, :1], "shape of values"),
        ("table", "model.columns.0.kind", "vector", "'vector' is missing or unknown"),
        ("table", "model.columns.0.is_row_id", "no", "columns.is_row_id"),
        ("table", "model.columns.1.levels", [1], "columns.levels"),
        ("table", "model.row_numbers", lambda a: a + 1, "row_numbers"),
        ("table", "model.originals.color.cells", lambda a: a + 1, "originals"),
        ("table", "model.encoding.caps", np.negative, "caps"),
        ("table", "model.encoding.grids.0.axes", lambda a: a + 9, "axes"),
        ("table", "model.encoding.grids.0.knots", lambda a: a[1:], "table"),
        ("table", "model.encoding.grids.1.table", lambda a: a * 9, "table"),
        ("table", "model.classes", lambda a: a[:1], "classes"),
        ("table", "model.calibration.reach", 13, "reach"),
        ("table", "model.calibration.surprises", lambda a: a + 3, "surprises"),
        ("table", "model.encoding.grids.0.table", lambda a: a + np.inf, "table"),
        ("table", "model.column_weights.size", -1.0, "column_weights"),
        ("table", "model.smoothing", -0.5, "smoothing"),
        ("table", "model.estimated_score_error", -0.5, "estimated_score_error"),
        ("table", "model.time_column", "absent", "time_column"),
        ("table", "version", 0, "version"),
        ("cv", "model.calibration.floor", np.negative, "floor"),
        ("cv", "model.calibration.floor", lambda a: a * np.nan, "floor"),
        ("cv", "model.calibration.surprises", np.flip, "order of calibration.surprises"),
        ("cv", "model.calibration.surprises", lambda a: a - 100, "surprises"),
    ],
)
def test_invalid_field_with_valid_checksum_is_rejected(
    path, models, family, field, change, message
):
    vicino.save(models[family], path)
    rewrite_field(path, field, change)
    with pytest.raises(ValueError, match=f"does not hold a usable model: .*{message}"):
        vicino.load(path)


@pytest.mark.parametrize(
    "parts",
    [
        ["eval", "1"],
        ["splitter", "GridSearchCV", {}],
        ["zone", "../passwd"],
        ["view", "O", {"$": ["tensor", "0"]}],
        ["view", "U2", {"$": ["tensor", "0"]}],
    ],
)
def test_value_outside_allowlist_is_rejected(path, parts):
    container.write(path, json.dumps({"$": parts}), {"0": np.full((1, 2), 2**31, np.uint32)})
    with pytest.raises(ValueError, match=r"usable model: .*(unknown|not valid)"):
        vicino.load(path)


@pytest.mark.parametrize(
    "value",
    [
        ["range", 0, 10**12, 1],
        {"$": ["range", 0, 10**12, 1]},
        ["tuple", [{"$": ["range", 0, 10**12, 1]}]],
        ["objects", [1], {"$": ["range", 0, 10**12, 1]}],
        ["masked", [{"$": ["range", 0, 10**12, 1]}], False],
        ["masked", {"$": ["objects", [2], [1, 2]]}, {"$": ["objects", [3], [0, 1, 0]]}],
        ["timestamp", {"$": ["scalar", [10**15]]}, {"$": ["zone", "Europe/Rome"]}],
    ],
)
def test_malformed_value_raises_value_error(path, value):
    document, tensors = container.read(path)
    content = json.loads(document)
    content["model"]["classes"] = {"$": value}
    container.write(path, json.dumps(content), tensors)
    with pytest.raises(ValueError, match="does not hold a usable model"):
        vicino.load(path)


def test_gpu_model_falls_back_to_cpu(path):
    rewrite_field(path, "model.settings.device", "cuda:99")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)
        with pytest.warns(UserWarning, match="on the CPU"):
            model = vicino.load(path)
    assert (model.device, model.predict(X[:2]).tolist()) == ("cpu", ["a", "b"])


SAVE_SCRIPT = """
import errno, os, resource, signal, sys, vicino
path = sys.argv[1]
model = vicino.load(path)
model.partial_fit([[5, 5]] * 9000, ["c"] * 9000)
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
try:
    vicino.save(model, path)
except OSError as error:
    print(errno.errorcode[error.errno], error.filename == path, len(os.listdir()), flush=True)
signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
vicino.save(model, path)
"""


@posix_only
def test_write_error_or_sigkill_preserves_existing_file(path):
    before = path.read_bytes()
    command = [sys.executable, "-B", "-c", SAVE_SCRIPT, path]
    child = subprocess.run(command, capture_output=True, text=True, cwd=path.parent)
    assert (child.stdout, child.returncode) == ("EFBIG True 1\n", -signal.SIGKILL), child.stderr
    assert [partial.stat().st_size for partial in path.parent.glob(".part-*")] == [50_000]
    assert path.read_bytes() == before


@posix_only
def test_atomic_write_preserves_symlinks_and_permissions(tmp_path):
    real, link, default = tmp_path / "real", tmp_path / "link", tmp_path / "usual"
    link.symlink_to(real)
    default.touch()
    with write_atomically(link) as temporary:
        temporary.write_text("first")
    assert real.stat().st_mode == default.stat().st_mode
    real.chmod(0o640)
    with write_atomically(link) as temporary:
        temporary.write_text("second")
        assert real.read_text() == "first"
    assert (link.is_symlink(), real.read_text()) == (True, "second")
    assert real.stat().st_mode & 0o777 == 0o640
    assert len(list(tmp_path.iterdir())) == 3


def test_os_error_names_destination_path(path):
    model = vicino.load(path)
    with pytest.raises(FileNotFoundError, match=r"absent.+model'"):
        vicino.save(model, path.parent / "absent" / "model")
    with pytest.raises(IsADirectoryError):
        vicino.save(model, path.parent)
