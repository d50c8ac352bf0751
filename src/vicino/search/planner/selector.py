"""The selection loop: build the cheapest untried plan, measure it, and keep the best engine."""

from vicino.search.engines.base import Engine, QueryBatch
from vicino.search.engines.registry import EngineFactory, NumpyFactory, ScanFactory
from vicino.search.engines.scan.engine import ScanEngine
from vicino.search.engines.tree.engine import TreeEngine
from vicino.search.planner.plans import EnginePlan, PlanEnumerator
from vicino.search.planner.statistics import DistanceStatistics
from vicino.utils.sampling import sample_indices

MAX_COST_FRACTION = 0.85  # of the current engine's cost, for a plan to be built
RETRAIN_GROWTH_FACTOR = 4  # of the query count
SAMPLE_QUERY_STEP, MAX_SAMPLE_QUERY_COUNT = 6, 18  # one step for every 256 queries of a thread
MIN_MEASURED_JOB_NS = 2.5e6  # in a smaller job, measuring is a large part of the work
MIN_PILOT_BUILD_NS, MIN_PILOT_QUERY_COUNT = 2e6, 16


class EngineSelector:
    def __init__(self, numpy_engine: Engine) -> None:
        self._numpy_engine = self.engine = numpy_engine
        self.factory: EngineFactory = NumpyFactory()
        self.query_costs_ns: dict[EngineFactory, float] = {}  # of the plans tried
        self._statistics: DistanceStatistics | None = None
        self._trained_query_count = 0

    def select_engine(self, batch: QueryBatch, query_count: int, thread_count: int) -> None:
        """Set `engine` to the cheapest found for `query_count` queries like those of `batch`."""
        if not self.engine.is_reusable:
            del self.query_costs_ns[self.factory]
            self.factory, self.engine = NumpyFactory(), self._numpy_engine
        statistics = self._get_statistics(batch, query_count // thread_count)
        if statistics.measured_radii is None:  # the current engine's cost may be only an estimate
            _measure_engine(self.engine, query_count * self.engine.query_cost_ns, statistics)
        self.query_costs_ns[self.factory] = self.engine.query_cost_ns
        enumerator = PlanEnumerator(statistics, query_count, thread_count)
        while plan := self._select_next_plan(enumerator, len(batch.radii)):
            if _should_run_pilot_scan(plan, query_count, statistics):
                statistics.run_pilot_scan(thread_count)
                continue
            engine = plan.factory.build_engine(statistics.space, thread_count)
            engine.query_cost_ns = plan.query_cost_ns
            _measure_engine(engine, plan.total_cost_ns, statistics)
            self.query_costs_ns[plan.factory] = engine.query_cost_ns
            if engine.query_cost_ns < self.engine.query_cost_ns:
                self.factory, self.engine = plan.factory, engine

    def _get_statistics(self, batch: QueryBatch, thread_query_count: int) -> DistanceStatistics:
        """Reuse the previous statistics, unless this job affords more sample queries."""
        size = SAMPLE_QUERY_STEP * max(thread_query_count // 256, 1)
        size = min(size, MAX_SAMPLE_QUERY_COUNT, len(batch.radii))
        if self._statistics is None or size > len(self._statistics.batch.radii):
            sample_queries = batch.select_queries(sample_indices(len(batch.radii), size))
            self._statistics = DistanceStatistics(self.engine.space, sample_queries)
        return self._statistics

    def _select_next_plan(self, enumerator: PlanEnumerator, batch_size: int) -> EnginePlan | None:
        """Return the cheapest untried plan, if it is expected to beat the current engine."""
        query_count, query_ns = enumerator.query_count, self.engine.query_cost_ns
        max_cost_ns = MAX_COST_FRACTION * query_count * query_ns
        pass_size = batch_size if self.engine is self._numpy_engine else 0
        plans = list(enumerator.enumerate_basic_plans(pass_size, query_ns))
        if query_count > RETRAIN_GROWTH_FACTOR * self._trained_query_count:
            costs_ns = [p.total_cost_ns for p in plans if p.factory not in self.query_costs_ns]
            enumerator.train_plans(min([max_cost_ns, *costs_ns]))
            if enumerator.has_trained:
                self._trained_query_count = query_count
        plans = [
            p for p in plans + enumerator.trained_plans if p.factory not in self.query_costs_ns
        ]
        plan = min(plans, key=lambda plan: plan.total_cost_ns, default=None)
        return plan if plan and plan.total_cost_ns < max_cost_ns else None


def _should_run_pilot_scan(plan: EnginePlan, count: int, statistics: DistanceStatistics) -> bool:
    """Before encoding many rows for `count` queries, measure the radii: another plan may win."""
    if plan.factory != ScanFactory(is_quantized=True) or statistics.measured_radii is not None:
        return False
    is_costly = plan.total_cost_ns - count * plan.query_cost_ns > MIN_PILOT_BUILD_NS
    return is_costly and count >= MIN_PILOT_QUERY_COUNT and statistics.space.supports_filter(False)


def _measure_engine(engine: Engine, job_ns: float, statistics: DistanceStatistics) -> None:
    """Replace the engine's estimated cost, if it counts its operations and the job is large."""
    if job_ns >= MIN_MEASURED_JOB_NS and isinstance(engine, ScanEngine | TreeEngine):
        engine.query_cost_ns = statistics.measure_query_cost(engine)
