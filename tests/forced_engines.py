"""Engine factories for tests. The planner would give their small jobs to the NumPy engine."""

from functools import cache, partial
from unittest import mock

from vicino.search.engines.base import Engine
from vicino.search.engines.registry import ENGINE_FACTORIES, ScanFactory, TreeFactory

# Configurations that reach, on small data, code that otherwise needs large data.
EXTRA_FACTORIES = [
    ScanFactory(is_quantized=True, axis_count=5),
    ScanFactory(is_quantized=False, axis_count=5, cell_count=16),
]
FACTORIES = {factory.name: factory for factory in (*ENGINE_FACTORIES, *EXTRA_FACTORIES)}
BUCKETED_TREE = "tree with sampled top splits"
ROW_PARALLEL_SUFFIX = " on three row partitions"


class ForcedFactory:
    """Builds the engine called `name`, and counts the searches that it runs.

    `name` is a key of FACTORIES, optionally with ROW_PARALLEL_SUFFIX, or BUCKETED_TREE.
    """

    def __init__(self, name):
        self.name, self.batch_count, self.single_query_count = name, 0, 0
        key = name.removesuffix(ROW_PARALLEL_SUFFIX)
        self._factory = TreeFactory() if name == BUCKETED_TREE else FACTORIES[key]

    def supports_space(self, space):
        return self._factory.supports_space(space)

    def build_engine(self, space, thread_count):
        if self.name == BUCKETED_TREE:
            with mock.patch("vicino.search.engines.tree.partition.MAX_BUCKET_ROW_COUNT", 20):
                return CountingEngine(self._factory.build_engine(space, 3), self)
        engine = self._factory.build_engine(space, thread_count)
        if "single pass" in self.name:
            _shrink_windows(engine)
        if self.name.endswith(ROW_PARALLEL_SUFFIX):
            engine.min_partition_size = 1
            return CountingEngine(engine, self, min_row_thread_count=3)
        return CountingEngine(engine, self)

    @property
    def has_run(self):
        return self.batch_count + self.single_query_count > 0


class CountingEngine(Engine):
    def __init__(self, engine, factory, min_row_thread_count=1):
        super().__init__(engine.space)
        self.engine, self.factory, self.min_row_thread_count = engine, factory, min_row_thread_count

    def get_batch_policy(self):
        return self.engine.get_batch_policy()

    def prepare_queries(self, batch, thread_count):
        return self.engine.prepare_queries(batch, thread_count)

    def search_batch(self, batch):
        self.factory.batch_count += 1
        thread_count = max(batch.row_thread_count, self.min_row_thread_count)
        return self.engine.search_batch(batch._replace(row_thread_count=thread_count))

    def search_single_query(self, *arguments):
        neighbors = self.engine.search_single_query(*arguments)
        self.factory.single_query_count += neighbors is not None
        return neighbors


def _shrink_windows(engine):
    """Make a single pass take about eight windows, most of them after the seed phase."""
    from vicino.search.engines.scan.encoder import ScanEncoder  # imports Numba

    class ShortSeedEncoder(ScanEncoder):
        def get_seed_panel_count(self, k):
            return min(super().get_seed_panel_count(k), 2)

    engine.window_bytes = engine.space.points.size // 8
    engine.get_encoder = cache(partial(ShortSeedEncoder, engine.space))
