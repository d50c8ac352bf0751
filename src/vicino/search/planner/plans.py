"""The engines that could serve a workload, with their estimated costs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from vicino.kernels.codegen.simd import TILE_QUERY_COUNT
from vicino.search import cost_model as costs
from vicino.search.engines import registry
from vicino.search.engines.registry import EngineFactory, ScanFactory, SinglePassFactory
from vicino.search.engines.scan.coarse_quantizer import train_coarse_quantizers
from vicino.search.engines.scan.transforms import PcaTransform, fit_pca
from vicino.search.planner.statistics import PCA_AXIS_STEP, DistanceStatistics

MAX_SINGLE_PASS_QUERY_COUNT = 512
MIN_SINGLE_PASS_ELEMENT_COUNT = 1 << 20  # with fewer, a scan's codes fit in the cache anyway
MIN_IVF_COLUMN_COUNT, MIN_PCA_COLUMN_COUNT, MAX_PCA_AXIS_COUNT = 4, 96, 192
TYPICAL_CELL_COUNT, MAX_CELL_COUNT, MIN_CELL_ROW_COUNT = 48, 256, 200
MAX_TREE_DISCOUNT = 0.4  # of its estimated query cost
ANALYSIS_RISK_FACTOR = 1.5  # an analysis of the data may find nothing
SINGLE_PASS_ROWS_PER_QUERY = 8  # at least; with more queries, storing the codes is cheaper

# Coefficients of the estimates, fitted to measurements on random shapes. A radius factor multiplies
# a sample query's distance to its k-th neighbor.
INVERTED_INDEX_COST_RATIO = 0.25  # to the query cost of the current engine
BUILD_COST_PER_PROJECTION = 1.5  # a trained scan's minimum, as a ratio to projecting the rows
TREE_MAX_DOUBLINGS = 3  # at best, each further column doubles the rows that a tree query visits
TREE_BUILD_PENALTY = 3  # how fast the tree's discount falls as its build cost grows
PCA_MAX_SAVING = 0.5  # of the best plan's cost
PCA_RADIUS_FACTOR, PCA_DENSITY_PENALTY = 1.3, 5  # rows within this radius reduce that saving
IVF_RADIUS_FACTOR, IVF_PROBED_ROWS_PER_NEAR_ROW = 2.2, 1.7
IVF_REFINEMENT_EXPONENT = 1.3  # on the probed row fraction, when the cell count doubles
PROBE_RADIUS_FACTOR = 1.1  # a scan's radius is still above its final value when it picks cells


class EnginePlan(NamedTuple):
    factory: EngineFactory
    query_cost_ns: float
    total_cost_ns: float  # of building the engine, and of all queries


class ScanEstimate(NamedTuple):
    """The work that a query is expected to do in a scan of `dimension` columns or axes."""

    dimension: int
    false_positive_count: float = 0  # rows that pass only because of the projection
    cell_count: int = 0
    row_fraction: float = 1  # in the probed cells
    probe_count: float = 1


class PlanEnumerator:
    def __init__(self, statistics: DistanceStatistics, query_count: int, thread_count: int) -> None:
        self.statistics, self.query_count, self.thread_count = statistics, query_count, thread_count
        self.space, self.k = statistics.space, statistics.k
        self.row_count, self.column_count = self.space.points.shape
        self.trained_plans: list[EnginePlan] = []
        self.has_trained = False

    def enumerate_basic_plans(self, pass_size: int, current_ns: float) -> Iterator[EnginePlan]:
        """Yield the plans that need no training, with single passes for `pass_size` queries."""
        factories = registry.find_factories(self.space)
        if (inverted_index := registry.InvertedIndexFactory()) in factories:
            build_ns = costs.POSTING_BUILD_NS * self.space.points.nnz
            yield self._make_plan(inverted_index, build_ns, current_ns * INVERTED_INDEX_COST_RATIO)
            return
        scans = list(self._plan_scans(ScanEstimate(self.column_count)))
        is_large = self.space.points.size >= MIN_SINGLE_PASS_ELEMENT_COUNT
        max_size = min(MAX_SINGLE_PASS_QUERY_COUNT, self.row_count // SINGLE_PASS_ROWS_PER_QUERY)
        if is_large and 0 < pass_size <= max_size:
            passes = (factory for factory in factories if isinstance(factory, SinglePassFactory))
            scans += [self._plan_single_pass(factory, pass_size) for factory in passes]
        yield from scans
        if registry.TreeFactory() in factories and not self.statistics.needs_pilot_scan:
            optimistic = self._plan_tree(
                self.k * 2 ** min(self.column_count - 1, TREE_MAX_DOUBLINGS)
            )
            saving_ns = min(scan.total_cost_ns for scan in scans) - optimistic.total_cost_ns
            if self._is_amortized(costs.DISTANCE_STATISTICS_NS, saving_ns):
                yield self._plan_tree(self.statistics.estimate_nearby_row_count())

    def train_plans(self, best_ns: float) -> None:
        """Add scans with PCA or IVF to `trained_plans`, if they may save enough on `best_ns`."""
        statistics, column_count = self.statistics, self.column_count
        supports_ivf = ScanFactory(False, cell_count=1).supports_space(self.space)
        supports_pca = ScanFactory(True, axis_count=1).supports_space(self.space)
        if not supports_ivf or column_count < MIN_IVF_COLUMN_COUNT:
            return
        min_build_ns = 0.0
        if statistics.needs_pilot_scan:
            row_ns = costs.estimate_projection_cost(column_count, PCA_AXIS_STEP)
            min_build_ns = BUILD_COST_PER_PROJECTION * self.row_count * row_ns
        if not self._is_ivf_amortized(column_count, best_ns - min_build_ns):
            return
        if statistics.needs_pilot_scan:
            statistics.run_pilot_scan(self.thread_count)
        estimate, pca = ScanEstimate(column_count), None
        if supports_pca and column_count >= MIN_PCA_COLUMN_COUNT:
            # The more rows lie just beyond the radii, the more axes it takes to prune them.
            near_fraction = statistics.get_fraction_within(PCA_RADIUS_FACTOR)
            saving_ns = best_ns * PCA_MAX_SAVING * (1 - PCA_DENSITY_PENALTY * near_fraction)
            if self._is_amortized(costs.estimate_pca_training_cost(column_count), saving_ns):
                estimate, pca = self._train_pca()
                best_ns = min([best_ns, *(plan.total_cost_ns for plan in self.trained_plans)])
        if self._is_ivf_amortized(estimate.dimension, best_ns - self._estimate_ivf_cost(estimate)):
            self._train_ivf(estimate, pca, best_ns)

    def _is_amortized(self, analysis_ns: float, saving_ns: float) -> bool:
        """An analysis runs on one thread while the others wait."""
        return ANALYSIS_RISK_FACTOR * self.thread_count * analysis_ns < saving_ns

    def _is_ivf_amortized(self, dimension: int, saving_ns: float) -> bool:
        training_ns = costs.estimate_ivf_training_cost(TYPICAL_CELL_COUNT, dimension)
        return self._is_amortized(training_ns, saving_ns)

    def _make_plan(self, factory: EngineFactory, build_ns: float, query_ns: float) -> EnginePlan:
        return EnginePlan(factory, query_ns, build_ns + self.query_count * query_ns)

    def _plan_tree(self, nearby_row_count: float) -> EnginePlan:
        build_ns = costs.estimate_tree_build_cost(self.space)
        query_ns = costs.estimate_tree_query_cost(self.space, nearby_row_count, self.k)
        # The estimate is often off by half, so favor a tree that is cheap to build and measure.
        build_ratio = build_ns / (self.query_count * query_ns)
        query_ns *= 1 - MAX_TREE_DISCOUNT / (1 + TREE_BUILD_PENALTY * build_ratio)
        return self._make_plan(registry.TreeFactory(), build_ns, query_ns)

    def _plan_single_pass(self, factory: SinglePassFactory, pass_size: int) -> EnginePlan:
        inputs = factory.is_quantized, self.column_count, self.row_count / self.thread_count, self.k
        filter_ns, top_k_ns = costs.estimate_scan_costs(self.space, *inputs)
        padded_size = pass_size + -pass_size % TILE_QUERY_COUNT
        query_ns = self.thread_count * (filter_ns * padded_size / pass_size + top_k_ns)
        pass_ns = costs.estimate_single_pass_cost(self.space, factory.is_quantized)
        return self._make_plan(factory, 0, query_ns + pass_ns / pass_size)

    def _plan_scans(self, estimate: ScanEstimate) -> Iterator[EnginePlan]:
        dimension, false_positive_count, cell_count, row_fraction, probe_count = estimate
        axis_count = dimension if dimension < self.column_count else 0
        itemsize = 4 if axis_count else self.space.points.itemsize
        for is_quantized in (True,) if axis_count else (True, False):
            factory = ScanFactory(is_quantized, axis_count, cell_count)
            if not factory.supports_space(self.space):
                continue
            # Each row and each query is projected, assigned to a cell and encoded.
            point_ns = costs.estimate_encoding_cost(dimension, itemsize, is_quantized)
            if axis_count:
                point_ns += costs.estimate_projection_cost(self.column_count, axis_count)
            if cell_count:
                point_ns += costs.estimate_assignment_cost(cell_count, dimension)
            inputs = is_quantized, dimension, row_fraction * self.row_count, self.k
            query_ns = (
                sum(costs.estimate_scan_costs(self.space, *inputs))
                + false_positive_count * costs.estimate_late_candidate_cost(self.space)
                + probe_count * costs.estimate_encoding_cost(dimension)
                + cell_count * costs.CELL_BOUND_NS
            )
            build_ns = costs.estimate_setup_cost(dimension) + self.row_count * point_ns
            yield self._make_plan(factory, build_ns, query_ns + point_ns)

    def _plan_best_scan(self, estimate: ScanEstimate, **trained: Any) -> EnginePlan:
        plan = min(self._plan_scans(estimate), key=lambda plan: plan.total_cost_ns)
        return plan._replace(factory=replace(plan.factory, **trained))  # type: ignore[type-var]

    def _estimate_ivf_cost(self, estimate: ScanEstimate, count: int = TYPICAL_CELL_COUNT) -> float:
        """Estimate for `count` untrained cells. Only cells far beyond the radius are pruned."""
        near_fraction = self.statistics.get_fraction_within(IVF_RADIUS_FACTOR)
        refined_fraction = estimate.row_fraction**IVF_REFINEMENT_EXPONENT
        fraction = min(IVF_PROBED_ROWS_PER_NEAR_ROW * near_fraction, refined_fraction)
        scan_ns = self._plan_best_scan(estimate._replace(row_fraction=fraction)).total_cost_ns
        point_ns = costs.estimate_assignment_cost(count, estimate.dimension)
        return scan_ns + (self.row_count + self.query_count) * point_ns

    def _train_pca(self) -> tuple[ScanEstimate, PcaTransform | None]:
        """Plan a scan on the cheapest number of axes. Return the better input for `_train_ivf`."""
        self.has_trained, unprojected = True, ScanEstimate(self.column_count)
        max_axis_count = min(self.column_count // 2, MAX_PCA_AXIS_COUNT)
        max_axis_count -= max_axis_count % PCA_AXIS_STEP
        pca = fit_pca(self.space.points, max_axis_count, self.thread_count)
        counts = self.statistics.estimate_false_positives(pca, self.thread_count)
        estimates = [unprojected, *(ScanEstimate(*each) for each in counts.items())]
        best = min(estimates, key=lambda each: self._plan_best_scan(each).total_cost_ns)
        if best is unprojected:
            return unprojected, None
        pca = pca.truncate_axes(best.dimension)
        self.trained_plans.append(self._plan_best_scan(best, transform=pca))
        return min((unprojected, None), (best, pca), key=lambda x: self._estimate_ivf_cost(x[0]))

    def _train_ivf(self, estimate: ScanEstimate, pca: PcaTransform | None, best_ns: float) -> None:
        """Double the number of cells while that is amortized, and plan the best scan."""
        self.has_trained, queries, plans = True, self.statistics.batch.queries, []
        queries = queries if pca is None else pca.transform_points(queries, 1)
        inputs = self.space, pca, MAX_CELL_COUNT, self.thread_count
        for quantizer, cell_fractions in train_coarse_quantizers(*inputs):
            lower_bounds, count = quantizer.compute_lower_bounds(queries)[1], quantizer.cell_count
            radii = PROBE_RADIUS_FACTOR * self.statistics.radii[:, None]
            is_probed = lower_bounds.T[: len(queries)] <= radii
            estimate = estimate._replace(row_fraction=(is_probed * cell_fractions).sum(1).mean())
            trained = estimate._replace(cell_count=count, probe_count=1 + is_probed.sum(1).mean())
            plans.append(self._plan_best_scan(trained, transform=pca, quantizer=quantizer))
            best_ns = min(best_ns, plans[-1].total_cost_ns)
            training_ns = costs.estimate_ivf_training_cost(2 * count, estimate.dimension) / 2
            saving_ns = best_ns - self._estimate_ivf_cost(estimate, 2 * count)
            has_small_cells = self.row_count < MIN_CELL_ROW_COUNT * count
            if has_small_cells or not self._is_amortized(training_ns, saving_ns):
                break
        self.trained_plans.append(min(plans, key=lambda plan: plan.total_cost_ns))
