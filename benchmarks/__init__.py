"""Benchmark vicino against other libraries: `python -m benchmarks --help`, in the repository root.

To profile one workload:

    from benchmarks.libraries import VICINO
    from benchmarks.suite import WORKLOADS

    job = WORKLOADS["clustered-16"].load_job()
    job.run_model(VICINO.build_model(job))
"""
