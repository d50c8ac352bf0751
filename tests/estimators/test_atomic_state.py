"""fit and partial_fit take effect completely or not at all, and readers see one version."""

import copy
import itertools
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import vicino

PACKAGE_DIRECTORY = os.path.dirname(vicino.__file__)
X = np.arange(12.0)[:, None]
LABELS = np.array([5, 7, 5, 7, 5, 7, 1, 6, 1, 6, 9, 9])  # later classes renumber the earlier ones


def run_with_hook(action, step, hook):
    """Call `hook` at the `step`-th function call or return in the package, if there is one."""
    steps = itertools.count()

    def count_step(frame, event, _):
        is_step = event in ("call", "return") and frame.f_code.co_name != "<genexpr>"
        if is_step and PACKAGE_DIRECTORY in frame.f_code.co_filename and next(steps) == step:
            hook()

    sys.setprofile(count_step)
    try:
        return action()
    finally:
        sys.setprofile(None)


def raise_interrupt():
    raise KeyboardInterrupt


def get_state(model):
    predict = getattr(model, "predict_proba", model.predict)
    return model.n_samples_fit_, predict(X).tolist(), model.kneighbors(X)[1].tolist()


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("model_class", [vicino.KNeighborsClassifier, vicino.KNeighborsRegressor])
def test_interrupt_at_any_step(model_class, container, method):
    def create_model():
        model = model_class(2).fit(container(X[:4]), LABELS[:4])
        return model.partial_fit(container(X[4:5]), LABELS[4:5])  # allocates spare capacity

    def update_model(model):
        return getattr(model, method)(container(X[5:]), LABELS[5:], sample_weight=X[5:, 0])

    initial_state = get_state(create_model())
    updated_state = get_state(update_model(create_model()))
    for step in itertools.count(0, 3):
        model = create_model()
        try:
            run_with_hook(lambda model=model: update_model(model), step, raise_interrupt)
        except KeyboardInterrupt:
            if get_state(model) == initial_state:
                update_model(model)
            assert get_state(model) == updated_state
        else:
            break
    assert step > 20


def predict_after_saving(model, path):
    vicino.save(model, path)
    return vicino.load(path).predict(X)


READERS = {
    "predict": lambda model, _: model.predict(X),
    "predict_one": lambda model, _: model.predict(X[:1]),
    "predict_proba": lambda model, _: model.predict_proba(None),
    "graph": lambda model, _: model.kneighbors_graph().toarray(),
    "explain": lambda model, _: model.explain(X),
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)).predict(X),
    "save": predict_after_saving,
}


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("reader", READERS)
def test_update_during_read(reader, method, tmp_path):
    def create_model():
        return vicino.KNeighborsClassifier("sqrt").fit(X[:3], LABELS[:3])

    def read_model(model):
        return np.asarray(READERS[reader](model, tmp_path / "model.vicino")).tolist()

    def update_model(model):
        return getattr(model, method)(X[3:], LABELS[3:])

    expected = [read_model(create_model()), read_model(update_model(create_model()))]
    for step in range(0, 150, 4):
        model = create_model()
        actual = run_with_hook(lambda m=model: read_model(m), step, lambda m=model: update_model(m))
        assert actual in expected


def test_concurrent_writers_lose_no_rows():
    model = vicino.KNeighborsRegressor(1).fit([[0.0]], [0.0])
    batches = np.arange(1.0, 100_001).reshape(100, -1)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda values: model.partial_fit(values[:, None], values), batches))
    assert model.n_samples_fit_ == 100_001
    assert_array_equal(model.predict(batches[::9, :1]), batches[::9, 0])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_shallow_copies_grow_independently(container):
    first = vicino.KNeighborsRegressor(1).fit(container(X), X[:, 0])
    second = copy.copy(first.partial_fit(container([[20.0]]), [20]))
    first.partial_fit(container([[30.0]]), [30])
    second.partial_fit(container([[40.0]]), [40])
    assert (first.predict([[36]]), second.predict([[36]])) == (30, 40)
    assert first.kneighbors([[30]])[0] == second.kneighbors([[40]])[0] == 0


def test_single_row_updates_reuse_buffers_and_keep_labels():
    frame = pd.DataFrame({"x": np.arange(100.0)}, index=[f"row{i}" for i in range(100)])
    model, reallocation_count = vicino.KNeighborsRegressor(1).fit(frame[:50], frame.x[:50]), 0
    for row in range(50, 100):
        previous_rows = model._index.rows
        model.partial_fit(frame[row : row + 1], [row])
        reallocation_count += not np.shares_memory(previous_rows, model._index.rows)
    assert reallocation_count <= 4
    assert list(model.explain(frame)["neighbor"]) == list(frame.index)


def test_failed_first_fit_leaves_model_unfitted():
    model = vicino.KNeighborsClassifier(class_weight={3: 2.0})
    with pytest.raises(ValueError, match="class_weight names"):
        model.fit(X, LABELS)
    assert vars(model).keys() == model.get_params().keys()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_during_update():
    started, forked = threading.Event(), threading.Event()

    class BlockingTargets:
        def __array__(self, dtype=None, copy=None):
            started.set()
            forked.wait()
            return X[:, 0]

    model = vicino.KNeighborsRegressor(1).fit(X, X[:, 0])
    writer = threading.Thread(target=model.partial_fit, args=(X, BlockingTargets()))
    writer.start()
    started.wait()
    if not (pid := os.fork()):
        signal.alarm(30)
        try:
            os._exit(model.partial_fit([[50]], [50]).n_samples_fit_)
        finally:
            os._exit(1)
    forked.set()
    writer.join()
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 13


def test_warning_stacklevel():
    with pytest.warns(UserWarning, match="column-vector") as warnings:
        vicino.KNeighborsClassifier().fit(X, LABELS[:, None])
    assert warnings[0].filename == __file__
