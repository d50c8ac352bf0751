"""BLAS's thread counts are restored, and other threads can still set them."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import OpenBLASController, threadpool_limits

from vicino import TableRegressor
from vicino.utils import blas
from vicino.utils.blas import limit_blas_threads


def get_thread_counts():
    return {library.num_threads for library in blas._get_controller().lib_controllers}


@pytest.fixture
def run_in_worker():
    """Set three BLAS threads, and yield a function that runs a call in one other thread."""
    if not get_thread_counts():
        pytest.skip("threadpoolctl does not support this BLAS")
    limiter = threadpool_limits(3, "blas")
    OpenBLASController.clear_controlling_thread()
    with ThreadPoolExecutor(1) as executor:
        yield lambda function, *arguments: executor.submit(function, *arguments).result()
    limiter.restore_original_limits()
    OpenBLASController.clear_controlling_thread()


@pytest.mark.parametrize("worker_exits_first", [False, True])
def test_overlapping_blocks_restore_thread_count(run_in_worker, worker_exits_first):
    main_block, worker_block = limit_blas_threads(), limit_blas_threads()
    main_block.__enter__()
    run_in_worker(worker_block.__enter__)
    if worker_exits_first:
        run_in_worker(worker_block.__exit__, None, None, None)
        assert get_thread_counts() == {1}
        main_block.__exit__(None, None, None)
    else:
        main_block.__exit__(None, None, None)
        assert run_in_worker(get_thread_counts) == {1}
        run_in_worker(worker_block.__exit__, None, None, None)
    assert get_thread_counts() == {3}


def test_other_thread_can_set_limits_after_concurrent_fits(run_in_worker):
    X = np.random.default_rng(0).normal(size=(200, 3))
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(lambda y: TableRegressor().fit(X, y), [X.sum(axis=1), X.prod(axis=1)]))
        assert get_thread_counts() == {3}
        assert run_in_worker(threadpool_limits.wrap(2, "blas")(get_thread_counts)) == {2}


def test_interrupt_restores_thread_count(run_in_worker):
    with pytest.raises(KeyboardInterrupt), limit_blas_threads():
        raise KeyboardInterrupt
    assert get_thread_counts() == {3}


def test_application_limit_that_ends_inside_block_is_not_reinstated(run_in_worker):
    block = limit_blas_threads()
    with threadpool_limits(2, "blas"):
        run_in_worker(block.__enter__)
    run_in_worker(block.__exit__, None, None, None)
    assert get_thread_counts() == {3}


def test_overlapping_blocks_restore_application_limit(run_in_worker):
    block = limit_blas_threads()
    with threadpool_limits(2, "blas"):
        with limit_blas_threads():
            run_in_worker(block.__enter__)
        run_in_worker(block.__exit__, None, None, None)
        assert get_thread_counts() == {2}
    assert get_thread_counts() == {3}


def test_thread_local_limit_is_restored_in_each_thread(run_in_worker, monkeypatch):
    class ThreadLocalLibrary(threading.local):
        internal_api, num_threads = "mkl", 4

        def set_num_threads(self, thread_count):
            self.num_threads = thread_count

    select = blas._get_controller().select
    controller = SimpleNamespace(lib_controllers=[ThreadLocalLibrary()], select=select)
    monkeypatch.setattr(blas, "_get_controller", lambda: controller)
    block = limit_blas_threads()
    with limit_blas_threads():
        run_in_worker(block.__enter__)
    assert (get_thread_counts(), run_in_worker(get_thread_counts)) == ({4}, {1})
    run_in_worker(block.__exit__, None, None, None)
    assert run_in_worker(get_thread_counts) == {4}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_child_forked_inside_another_threads_block_has_original_count(run_in_worker):
    block = limit_blas_threads()
    run_in_worker(block.__enter__)
    if not (pid := os.fork()):
        os._exit(min(get_thread_counts()))
    run_in_worker(block.__exit__, None, None, None)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3
