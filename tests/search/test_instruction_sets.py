"""Every CPU engine on each instruction set: natively if possible, and otherwise emulated."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding

AVX2 = "+avx,+avx2,+fma"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"
# The features, and the instruction that multiplies bytes.
CPUS = {
    "skylake-avx512": (AVX512, "vpmaddubsw"),
    "icelake-server": (f"{AVX512},+avx512vnni", "vpdpbusd"),
    "alderlake": (f"{AVX2},+avxvnni", "vpdpbusd"),
}


def run_script(*arguments, **environment):
    script = Path(__file__).with_name("run_on_cpu.py")
    paths = os.pathsep.join([str(script.parents[1]), *sys.path])
    environment = {**os.environ, "PYTHONPATH": paths, **environment}
    result = subprocess.run(
        [sys.executable, script, *arguments], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_portable_code():
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    run_script("check_all_engines", "manhattan", "hamming", **target)


def test_avx2():
    features = binding.get_host_cpu_features()
    if not features.get("avx2") or not (features.get("avx512bw") or features.get("avxvnni")):
        pytest.skip("this CPU lacks AVX2, or the other tests already use it")
    run_script("check_all_engines", "manhattan", NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=AVX2)


@pytest.mark.parametrize(
    ("cpu", "metrics", "intrinsic"),
    [
        ("skylake-avx512", ["manhattan"], "pmaddubs.w.512"),
        ("icelake-server", [], "vpdpbusd.512"),
        ("alderlake", [], "vpdpbusd.256"),
    ],
)
def test_emulated_instruction_sets(cpu, metrics, intrinsic, tmp_path):
    # This code would be cached under the real CPU's name, so it gets a cache of its own.
    output = run_script("run_emulated", CPUS[cpu][0], *metrics, NUMBA_CACHE_DIR=str(tmp_path))
    assert intrinsic in output


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs LLVM for x86")
@pytest.mark.parametrize("cpu", CPUS)
def test_llvm_emits_the_intrinsics(cpu, tmp_path):
    features, instruction = CPUS[cpu]
    assembly = run_script(
        *("print_assembly", "euclidean", "manhattan"),
        NUMBA_CPU_NAME=cpu,
        NUMBA_CPU_FEATURES=features,
        NUMBA_CACHE_DIR=str(tmp_path),
    )
    assert instruction in assembly
    assert "vpsadbw" in assembly
    assert ("%zmm" in assembly) == ("avx512" in features)
