"""Deciding when to plan. An engine is built once the queries so far would have amortized it."""

import math
from typing import TYPE_CHECKING, NamedTuple

from vicino.search.engines.base import Engine, QueryBatch
from vicino.search.engines.numpy_engine import estimate_query_cost
from vicino.search.engines.registry import EngineFactory, NumpyFactory
from vicino.search.metrics.space import MetricSpace
from vicino.utils.jit_policy import should_use_jit
from vicino.utils.parallel import PerProcessLock

if TYPE_CHECKING:
    from vicino.search.planner.selector import EngineSelector

REPLAN_GROWTH_FACTOR = 1.5  # of the query count


class EngineInfo(NamedTuple):
    """The engine that searches a segment, why, and its estimated cost on one core."""

    name: str
    reason: str
    query_cost_ns: float | None = None


class Planner:
    """Selects an engine for `space`, or always uses the one that `factory` builds."""

    def __init__(
        self, space: MetricSpace, factory: EngineFactory | None, thread_count: int
    ) -> None:
        if factory is not None and (space.norm is None or not factory.supports_space(space)):
            raise ValueError(f"The {factory.name} engine does not support this X and metric.")
        self.space, self.factory, self._is_fixed = space, factory or NumpyFactory(), bool(factory)
        self.engine = self.factory.build_engine(space, thread_count)
        self._query_count, self._replan_query_count = 0, math.inf if factory else 0
        self._selector: EngineSelector | None = None
        self._lock = PerProcessLock()

    def select_engine(self, batch: QueryBatch, pending_count: int, thread_count: int) -> Engine:
        """Return the engine for `pending_count` more queries, of which `batch` is typical."""
        with self._lock():
            self._query_count += pending_count
            if self._query_count < self._replan_query_count:
                return self.engine
            if self._selector is None:
                if pending_count:
                    k = batch.estimate_neighbor_count(self.space.points.shape[0])
                    self.engine.query_cost_ns = estimate_query_cost(self.space, pending_count, k)
                cost_ns = self.engine.query_cost_ns
                if not should_use_jit(pending_count * cost_ns, self._query_count * cost_ns):
                    return self.engine
                from vicino.search.planner.selector import EngineSelector  # imports Numba

                self._selector = EngineSelector(self.engine)
            self._selector.select_engine(batch, self._query_count, thread_count)
            self.factory, self.engine = self._selector.factory, self._selector.engine
            growth_factor = REPLAN_GROWTH_FACTOR if self.engine.is_reusable else 0
            self._replan_query_count = growth_factor * self._query_count
            return self.engine

    def get_cached_engine(self) -> Engine | None:
        """Return the engine for one more query, or None if `select_engine` is due."""
        if self._query_count >= self._replan_query_count:
            return None
        self._query_count += 1
        return self.engine

    def describe_engine(self) -> EngineInfo:
        if self._is_fixed:
            return EngineInfo(self.factory.name, "requested")
        reason = "too little work to amortize loading compiled kernels"
        if self._selector is not None:
            costs = self._selector.query_costs_ns.copy()  # another thread may be planning
            reason = ", ".join(f"{each.name} {ns / 1e3:.1f}" for each, ns in costs.items())
            reason = f"microseconds per query: {reason}"
        return EngineInfo(self.factory.name, reason, float(self.engine.query_cost_ns))
