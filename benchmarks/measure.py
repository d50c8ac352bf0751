"""Time each library configuration on a job, in a separate process."""

import ctypes
import gc
import multiprocessing
import pickle
import re
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .check import ResultChecker
from .libraries import MODULES, VICINO, list_baseline_configs

MAX_TIMEOUT_SECONDS = 120
BASELINE_TIMEOUT_FACTOR = 2  # A baseline's timeout, relative to the fastest baseline's time.

# Importing the baselines takes longer than most workloads, so the fork server preloads them.
if sys.platform == "linux":
    PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
    PROCESS_CONTEXT.set_forkserver_preload([__name__, *list(MODULES.values())[1:]])
else:
    PROCESS_CONTEXT = multiprocessing.get_context("spawn")


@dataclass
class Result:
    config: str
    status: Literal["correct", "incorrect", "timeout", "failed"]
    seconds: float | None = None  # A lower bound if `status` is "timeout".
    megabytes: float | None = None

    @property
    def is_finished(self):
        return self.status in ("correct", "incorrect")

    @property
    def sort_key(self):
        return not self.is_finished, self.seconds or MAX_TIMEOUT_SECONDS


def measure_libraries(job, libraries, repeat_count):
    """Return each library's fastest result."""
    checker, results_by_library, min_seconds = ResultChecker(job), {}, MAX_TIMEOUT_SECONDS
    with tempfile.TemporaryDirectory() as directory:
        job_path = Path(directory, "job.pickle")
        job_path.write_bytes(pickle.dumps(job, protocol=5))
        for config in [*list_baseline_configs(job), VICINO]:
            if config.library in libraries:
                timeout = MAX_TIMEOUT_SECONDS
                if config != VICINO:
                    timeout = min(BASELINE_TIMEOUT_FACTOR * min_seconds + 0.05, timeout)
                result = _measure_in_subprocess(job_path, config, repeat_count, timeout, checker)
                results_by_library.setdefault(config.library, []).append(result)
                if result.is_finished:
                    min_seconds = min(min_seconds, result.seconds)
    return {
        library: min(results, key=lambda result: result.sort_key)
        for library, results in results_by_library.items()
    }


def _measure_in_subprocess(job_path, config, repeat_count, timeout, checker):
    receiver, sender = PROCESS_CONTEXT.Pipe(duplex=False)
    arguments = sender, job_path, config, repeat_count, timeout
    process = PROCESS_CONTEXT.Process(target=_run_worker, args=arguments)
    process.start()
    sender.close()
    try:
        # The worker sends a message after the warm-up, the first run and the remaining runs.
        for stage_timeout in (MAX_TIMEOUT_SECONDS, timeout, repeat_count * MAX_TIMEOUT_SECONDS):
            if not receiver.poll(stage_timeout):
                return Result(str(config), "timeout", stage_timeout)
            message = receiver.recv()
    except EOFError:
        return Result(str(config), "failed")
    finally:
        process.kill()
        process.join()
    seconds, megabytes, outputs = message
    is_correct = checker.is_correct(outputs, uses_tie_sharing=config == VICINO)
    return Result(str(config), "correct" if is_correct else "incorrect", seconds, megabytes)


def _run_worker(sender, job_path, config, repeat_count, timeout):
    gc.freeze()  # Garbage collection of the inherited modules would trigger copy-on-write.
    warnings.simplefilter("ignore")
    multiprocessing.set_start_method(None, force=True)  # Libraries get the platform's default.
    with job_path.open("rb") as file:
        job = pickle.load(file)
    # vicino selects its engine by job size, so only the full job loads the code that is timed.
    warm_up_job = job if config == VICINO else job.truncate_data(2_000 + job.workload.k, 100)
    warm_up_job.run_model(config.build_model(job))
    initial_megabytes = _reset_peak_memory()
    sender.send("warm-up finished")
    durations = []
    # Short runs are noisy, so they get more repeats. Using the minimum keeps one outlier from
    # ending the loop.
    while len(durations) < repeat_count or len(durations) * min(durations) < 0.05 * repeat_count:
        model = output = None  # Free the previous run's memory outside the timed region.
        start = time.perf_counter()
        model = config.build_model(job)
        output = job.run_model(model)
        durations.append(time.perf_counter() - start)
        if len(durations) == 1:
            megabytes = initial_megabytes and _read_status_megabytes("VmHWM") - initial_megabytes
            sender.send("first run finished")
        if min(durations) > max(0.75 * timeout, 0.2):  # Too slow for a repeat to be the fastest.
            break
    sender.send((min(durations), megabytes, _sample_outputs(job, config, model, output)))


def _sample_outputs(job, config, model, output):
    """Return a (neighbor indices, prediction) pair for each sampled query."""
    query_indices = job.sample_query_indices()
    if job.workload.task in ("self", "radius"):
        return [(output[index], None) for index in query_indices]
    if config == VICINO:  # The sample alone might select another engine than the timed one.
        neighbors = model.kneighbors(job.queries, return_distance=False)[query_indices]
    else:
        neighbors = model.kneighbors(job.queries[query_indices], return_distance=False)
    return list(zip(neighbors, output[query_indices], strict=True))


def _reset_peak_memory():
    """Reset the peak RSS to the current RSS and return it in MB, or None without Linux's glibc."""
    gc.collect()
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # Reuse of freed pages would hide the peak.
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return _read_status_megabytes("VmRSS")


def _read_status_megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
