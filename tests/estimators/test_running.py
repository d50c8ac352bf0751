"""Threads, processes, pickles, interruptions and progress."""

import _thread
import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

from vicino import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from vicino.utils import progress
from vicino.utils.blas import limit_blas_threads
from vicino.utils.parallel import get_thread_count

rng = np.random.default_rng(0)
X, y = rng.random((20_000, 3)), rng.integers(3, size=20_000)


def fit_classifier(**params):
    return KNeighborsClassifier(**params).fit(X, y)


@pytest.fixture(scope="module")
def expected():
    return fit_classifier(n_jobs=1).predict(X)


@pytest.mark.parametrize("n_jobs", [None, 3, -1])
def test_concurrent_predict(expected, n_jobs):
    with ThreadPoolExecutor(4) as pool:
        predictions = pool.map(fit_classifier(n_jobs=n_jobs).predict, np.split(X, 4))
    assert_array_equal(np.concatenate(list(predictions)), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="fork is unsafe or absent elsewhere")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_predict_after_fork(expected):
    model = fit_classifier(n_jobs=2)
    model.predict(X)  # starts the thread pool, whose threads the child does not inherit
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(model.predict(X), expected)
    )
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def test_pickle_size_after_predict(expected):
    model = fit_classifier()
    model.predict(X)
    pickled = pickle.dumps(model)
    assert len(pickled) < 1.3 * X.nbytes
    assert_array_equal(pickle.loads(pickled).predict(X), expected)


def test_partial_fit_on_memory_mapped_model(expected, tmp_path):
    joblib.dump(KNeighborsClassifier().fit(X[:-9], y[:-9]), tmp_path / "model")
    model = joblib.load(tmp_path / "model", mmap_mode="r").partial_fit(X[-9:], y[-9:])
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_keyboard_interrupt_cancels_predict(expected, n_jobs, request):
    # A shell starts background jobs with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    interrupt_lock, batch_sizes = threading.Lock(), []

    def compute_weights_and_interrupt(distances):
        batch_sizes.append(len(distances))
        if interrupt_lock.acquire(blocking=False):
            _thread.interrupt_main()
        return np.ones_like(distances)

    model, queries = (
        fit_classifier(weights=compute_weights_and_interrupt, n_jobs=n_jobs),
        np.tile(X, (50, 1)),
    )
    with pytest.raises(KeyboardInterrupt):
        model.predict(queries)
    assert sum(batch_sizes) < len(queries) / 4
    assert_array_equal(model.predict(X), expected)


def test_predict_peak_memory():
    model, queries = KNeighborsRegressor(50, n_jobs=1).fit(X, y), np.tile(X, (10, 1))
    model.predict(X)
    tracemalloc.start()
    try:
        model.predict(queries)
        assert tracemalloc.get_traced_memory()[1] < len(queries) * 50 * 16 / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("params", [{}, {"weights": "distance"}, {"ties": "first"}])
def test_single_query_matches_batch(params):
    import vicino.kernels.jit  # noqa: F401, so that the models use compiled kernels

    X_rounded, queries = X.round(2), X[:40].round(2)
    classifier = KNeighborsClassifier(**params).fit(X_rounded, y)
    regressor = KNeighborsRegressor(**params).fit(X_rounded, X[:, :2])
    for method in classifier.predict, classifier.predict_proba, regressor.predict:
        expected = method(X_rounded[:2000])[:40]
        actual = np.concatenate([method(query[None]) for query in queries])
        assert_array_equal(actual, expected, strict=True)


def test_blas_thread_count_is_restored():
    expected = threadpool_info()
    first, second = limit_blas_threads(), limit_blas_threads()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} <= {1}
    second.__exit__(None, None, None)
    assert threadpool_info() == expected


def test_n_jobs_thread_count(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cpu_count = joblib.cpu_count()
    assert [get_thread_count(n) for n in (None, -1, -cpu_count, 3)] == [cpu_count, cpu_count, 1, 3]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert [get_thread_count(n) for n in (None, 3)] == [1, 3]


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_thread_count_in_joblib_workers(monkeypatch, backend):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    counts = joblib.Parallel(2, backend=backend)([joblib.delayed(get_thread_count)(None)] * 2)
    assert max(counts) <= max(1, joblib.cpu_count() // 2)


def test_small_jobs_never_import_numba():
    script = """if True:
        import sys, vicino
        from sklearn.datasets import load_iris
        from sklearn.model_selection import cross_val_score
        X, y = load_iris(return_X_y=True)
        for metric in "euclidean", "manhattan", "cosine", "hamming":
            cross_val_score(vicino.KNeighborsClassifier(metric=metric), X, y, error_score="raise")
        vicino.RadiusNeighborsRegressor().fit(X, y).explain()
        print("numba" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_no_compilation_after_warm_up():
    script = """if True:
        import numpy as np, vicino
        from numba.core import event
        vicino.warm_up("cosine", "float32")
        with event.install_recorder("numba:compiler_lock") as compiling:
            for columns in (3, 40):
                X = np.random.default_rng(0).normal(size=(20_000, columns)).astype("float32")
                model = vicino.NearestNeighbors(metric="cosine").fit(X)
                model.kneighbors(X[:2000])
                assert model.describe_engine().name != "numpy"
        print(len(compiling.buffer))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0\n"


@pytest.mark.parametrize(("verbose", "delay_seconds"), [(True, 0), (False, 0), (True, np.inf)])
def test_progress_bar_requires_verbose_and_delay(monkeypatch, capsys, verbose, delay_seconds):
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay_seconds)
    fit_classifier(verbose=verbose).predict(X[:9])
    out, err = capsys.readouterr()
    assert not out
    assert "100%" in err if verbose and not delay_seconds else not err


def test_describe_engine(use_engine):
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = NearestNeighbors().fit(X)
    assert model.describe_engine() is None
    model.kneighbors(X[:2])
    assert model.describe_engine().name == "numpy"
    use_engine("tree")
    model.fit(X).kneighbors(X[:2])
    assert model.describe_engine().name == "tree"
