"""Time vicino and the baseline libraries, each in its fastest configuration, and check the results.

Real data is read from the directory that VICINO_DATA names, and Fashion-MNIST from the Debian
package dataset-fashion-mnist. The exit status is 1 if vicino fails or returns an incorrect result.
"""

import argparse
import json
import sys
from dataclasses import asdict
from fnmatch import fnmatch

from .libraries import MODULES, list_installed_libraries
from .measure import measure_libraries
from .report import ResultTable, compute_speedup
from .suite import WORKLOAD_GROUPS, WORKLOADS, generate_workload
from .workload import load_jobs


def parse_arguments():
    installed, groups = list_installed_libraries(), ", ".join(WORKLOAD_GROUPS)
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="WORKLOAD", help=f"name, glob pattern or group ({groups})")
    add("--list", action="store_true", help="list the workloads and run nothing")
    add("--libraries", default=",".join(installed), help="default: %(default)s")
    add("--repeats", type=int, default=3, help="report the best of this many runs (default: 3)")
    add("--scale", type=float, default=1, help="multiply the row and query counts by this factor")
    add("--random", type=int, default=0, metavar="N", help="run N random workloads")
    add("--seed", type=int, default=0, help="seed of the random workloads")
    add("--chart", metavar="PATH", help="also plot the speed-ups (not with --json)")
    add_format = parser.add_mutually_exclusive_group().add_argument
    add_format("--markdown", action="store_true", help="print a Markdown table")
    add_format("--json", action="store_true", help="print one JSON line per workload")
    args = parser.parse_args()

    args.libraries = args.libraries.split(",")
    if unknown := set(args.libraries) - set(installed):
        parser.error(f"--libraries: {', '.join(unknown)} is not among {', '.join(installed)}")
    if args.repeats < 1 or args.random < 0 or not 0 < args.scale <= 1:
        parser.error("--repeats and --random must be positive, and --scale in (0, 1]")
    workloads = [generate_workload(args.seed, index) for index in range(args.random)]
    for pattern in args.patterns or ([] if workloads else ["*"]):
        if not (matches := find_workloads(pattern)):
            parser.error(f"no workload matches {pattern!r}: see --list")
        workloads += matches
    args.workloads = [workload.scale_size(args.scale) for workload in dict.fromkeys(workloads)]
    return args


def find_workloads(pattern):
    matches = [workload for name, workload in WORKLOADS.items() if fnmatch(name, pattern)]
    return WORKLOAD_GROUPS.get(pattern, matches)


def format_json(workload, results):
    record = {
        "workload": workload.name,
        "description": str(workload),
        "speedup": compute_speedup(results),
        "results": {library: asdict(result) for library, result in results.items()},
    }
    return json.dumps(record)


def main():
    args = parse_arguments()
    if args.list:
        print(*(f"{workload.name:24} {workload}" for workload in args.workloads), sep="\n")
        return None
    if missing := [name for name in MODULES if name not in list_installed_libraries()]:
        print(f"Not installed, so speed-ups may be too high: {', '.join(missing)}", file=sys.stderr)
    table = None if args.json else ResultTable(args.workloads, args.libraries, args.markdown)
    failures = []
    for job in load_jobs(args.workloads):
        results = measure_libraries(job, args.libraries, args.repeats)
        if "vicino" in results and results["vicino"].status != "correct":
            failures.append(f"{job.workload.name} ({results['vicino'].status})")
        if table:
            table.add_results(job.workload, results)
        else:
            print(format_json(job.workload, results), flush=True)
    if table:
        table.print_summary()
        if args.chart:
            table.save_chart(args.chart)
    return f"vicino did not pass: {', '.join(failures)}" if failures else None


if __name__ == "__main__":
    sys.exit(main())
