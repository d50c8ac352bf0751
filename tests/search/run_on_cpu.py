"""The subprocess of the instruction set tests: `run_on_cpu.py FUNCTION [ARGUMENT ...]`."""

import importlib
import itertools
import sys
from unittest import mock

import numba
import numpy as np
from edge_cases import DATA_GENERATORS, MODES, Case, check_engines, check_metric, make_index

from vicino.kernels.codegen.vector import I16, I32, I64, U8, Vec
from vicino.search.engines.registry import ENGINE_FACTORIES
from vicino.search.params import SearchParams


def check_all_engines(*quantized_metrics):
    """Check every registered engine, and the 8-bit filters of `quantized_metrics`."""
    engines_by_metric = {metric: ["8-bit scan"] for metric in quantized_metrics}
    names = [factory.name for factory in ENGINE_FACTORIES if factory.name != "numpy"]
    engines_by_metric["euclidean"] = [name for name in names if name != "inverted index"]
    engines_by_metric["sparse euclidean"] = ["inverted index"]
    shapes = itertools.cycle([(300, 3), (65, 17), (129, 65), (513, 8), (63, 260)])
    for metric, (seed, generator) in itertools.product(
        engines_by_metric, enumerate(DATA_GENERATORS)
    ):
        case = Case(seed, *next(shapes), [generator], [5, 40][seed % 2], MODES[seed % 4])
        check_metric(engines_by_metric[metric], case, metric)
    # Parallel rows of large codes bring the accumulators nearest to overflow.
    for column_count in (2, 4, 64, 1000):
        X = np.linspace(-1, 1, 200)[:, None].repeat(column_count, axis=1)
        check_engines(["8-bit scan"], 3, "first", X, X[::9])


def run_emulated(features, *quantized_metrics):
    """Use another CPU's vector width and tiles, with portable code for each x86 intrinsic."""
    with mock.patch.object(numba.config, "CPU_FEATURES", features):
        simd = importlib.import_module("vicino.kernels.codegen.simd")
    call_intrinsic, emulated_names = simd.call_intrinsic, set()

    def call_emulation(name, return_type, *arguments):
        if not name.startswith("llvm.x86"):
            return call_intrinsic(name, return_type, *arguments)
        emulated_names.add(name)
        return next(function for key, function in EMULATIONS.items() if key in name)(*arguments)

    with mock.patch.object(simd, "call_intrinsic", call_emulation):
        check_all_engines(*quantized_metrics)
    print(*emulated_names)


def _sum_lanes(vector: Vec, size):
    """Sum each run of `size` lanes."""
    return sum(vector.shuffle_lanes(range(first, vector.lane_count, size)) for first in range(size))


def _multiply_bytes(unsigned, signed):
    return unsigned.view_as(U8).cast_to(I32) * (signed.view_as(U8).cast_to(I32) << 24 >> 24)


def _run_pmaddubsw(a, b):
    return _sum_lanes(_multiply_bytes(a, b), 2).min(32767).max(-32768).cast_to(I16)


def _run_psadbw(a, b):
    a, b = a.cast_to(I64), b.cast_to(I64)
    return _sum_lanes((a - b).max(b - a), 8)


EMULATIONS = {
    "vpdpbusd": lambda accumulators, a, b: accumulators + _sum_lanes(_multiply_bytes(a, b), 4),
    "pmaddubs": _run_pmaddubsw,
    "pmadd.ub": _run_pmaddubsw,
    "pmadd": lambda a, b: _sum_lanes(a.cast_to(I32) * b.cast_to(I32), 2),
    "psad": _run_psadbw,
}


def print_assembly(*metrics):
    """Print the scan's assembly for Numba's target CPU, without running any kernel."""
    from vicino.kernels import rerank, scan
    from vicino.search.engines.compiled import CompiledEngine

    def compile_kernel(engine, kernel, batch, *arguments):
        if kernel is scan.scan_panels:
            kernel.compile(tuple(map(numba.typeof, arguments)))
        return (0,) * 5

    with (
        mock.patch.object(CompiledEngine, "run_kernel", compile_kernel),
        mock.patch.object(scan, "encode_rows"),
        mock.patch.object(rerank, "pack_results", return_value=(0, 0)),
    ):
        for metric in metrics:
            make_index("8-bit scan", np.eye(9), metric).search(
                np.eye(9), SearchParams(1), mock.Mock()
            )
    print(*scan.scan_panels.inspect_asm().values())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
