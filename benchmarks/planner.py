"""Compare the planner's choice with each engine, on random shapes. Times include the planning."""

import argparse
from typing import NamedTuple

from vicino import warm_up
from vicino.search.engines.registry import EngineFactory, find_factories

from .libraries import VICINO
from .suite import generate_workload
from .timing import measure_seconds


class CostedFactory(NamedTuple):
    """Gives an engine the cost estimate that sizes its batches, as the planner would."""

    factory: EngineFactory
    query_cost_ns: float

    @property
    def name(self):
        return self.factory.name

    def supports_space(self, space):
        return self.factory.supports_space(space)

    def build_engine(self, space, thread_count):
        engine = self.factory.build_engine(space, thread_count)
        engine.query_cost_ns = self.query_cost_ns
        return engine


def time_job(job, factory=None, repeat_count=3):
    def run_job():
        model = VICINO.build_model(job).fit(job.X, job.y)
        model._index.engine_factory = factory  # engines are built at the first search
        model.predict(job.queries)

    return measure_seconds(run_job, repeat_count)


def time_engine(job, factory, planned_seconds):
    """Return the job's time, or inf if two samples of its queries extrapolate to far slower."""
    samples = (job.truncate_data(None, 1 + len(job.queries) // divisor) for divisor in (400, 40))
    small, large = (time_job(sample, factory, 2) for sample in samples)
    is_too_slow = small + 40 * (large - small) > 8 * planned_seconds + 0.1
    return float("inf") if is_too_slow else time_job(job, factory)


def time_interleaved(job, factory):
    """Return the planner's time and one engine's, interleaved so that load affects both."""
    rounds = [(time_job(job, None, 1), time_job(job, factory, 1)) for _ in range(5)]
    return map(min, zip(*rounds, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options, ratios = parser.parse_args(), []
    warm_up()  # or small jobs would not load Numba
    for index in range(options.shapes):
        job = generate_workload(options.seed, index).load_job()
        job.run_model(model := VICINO.build_model(job))
        segment, planned_seconds = model._index._segments[0], time_job(job)
        cost_ns = planned_seconds * 1e9 / len(job.queries)
        factories = [CostedFactory(each, cost_ns) for each in find_factories(segment.space)]
        best = min(factories, key=lambda factory: time_engine(job, factory, planned_seconds))
        planned_seconds, best_seconds = time_interleaved(job, best)
        ratios.append(planned_seconds / best_seconds)
        print(
            f"{ratios[-1]:.2f}x  {segment.describe_engine().name} {planned_seconds * 1e3:.3g} ms,",
            f"{best.name} {best_seconds * 1e3:.3g} ms: {job.workload.name} {job.workload}",
            flush=True,
        )
    print(f"Within 1.3x of the best engine: {sum(r <= 1.3 for r in ratios)} of {len(ratios)}")


if __name__ == "__main__":
    main()
