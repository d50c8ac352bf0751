"""The engines that search a norm: which spaces each supports, and how to build it.

A factory imports its engine only to build it, so that small jobs import neither Numba nor PyTorch.
Factories compare by value, and are the keys of the planner's plans.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from numpy import ndarray

from vicino.kernels import norms
from vicino.search.engines.base import Engine
from vicino.search.engines.numpy_engine import NumpyEngine
from vicino.search.metrics.space import MetricSpace

if TYPE_CHECKING:
    from vicino.search.engines.scan.coarse_quantizer import CoarseQuantizer
    from vicino.search.engines.scan.transforms import PcaTransform

IVF_NORMS = (norms.Euclidean, norms.Manhattan, norms.Chebyshev)
TREE_NORMS = (*IVF_NORMS, norms.Minkowski)


class EngineFactory(Protocol):
    @property
    def name(self) -> str: ...

    def supports_space(self, space: MetricSpace) -> bool: ...

    def build_engine(self, space: MetricSpace, thread_count: int) -> Engine: ...


@dataclass(frozen=True)
class NumpyFactory:
    name = "numpy"

    def supports_space(self, space: MetricSpace) -> bool:
        return True

    def build_engine(self, space: MetricSpace, thread_count: int) -> Engine:
        return NumpyEngine(space)


@dataclass(frozen=True)
class TreeFactory:
    name = "tree"

    def supports_space(self, space: MetricSpace) -> bool:
        return isinstance(space.points, ndarray) and type(space.norm) in TREE_NORMS

    def build_engine(self, space: MetricSpace, thread_count: int) -> Engine:
        from vicino.search.engines.tree.engine import TreeEngine

        return TreeEngine(space, thread_count)


@dataclass(frozen=True)
class ScanFactory:
    """A scan of 8-bit or float codes, optionally on principal axes and in IVF cells.

    It trains the `transform` and the `quantizer` on a sample, unless they are given.
    """

    is_quantized: bool
    axis_count: int = 0
    cell_count: int = 0
    transform: PcaTransform | None = field(default=None, compare=False, repr=False)
    quantizer: CoarseQuantizer | None = field(default=None, compare=False, repr=False)

    @property
    def name(self) -> str:
        axes = f" on {self.axis_count} principal axes" if self.axis_count else ""
        cells = f" in {self.cell_count} cells" if self.cell_count else ""
        return f"{'8-bit' if self.is_quantized else 'float'} scan{axes}{cells}"

    def supports_space(self, space: MetricSpace) -> bool:
        # A projection is a lower bound only for the uncapped Euclidean distance.
        can_project = type(space.norm) is norms.Euclidean and space.norm.max_differences is None
        return (
            space.supports_filter(self.is_quantized)
            and (can_project or not self.axis_count)
            and (type(space.norm) in IVF_NORMS or not self.cell_count)
        )

    def build_engine(self, space: MetricSpace, thread_count: int) -> Engine:
        from vicino.search.engines.scan import coarse_quantizer, engine, transforms

        transform, quantizer = self.transform, self.quantizer
        if self.axis_count and transform is None:
            transform = transforms.fit_pca(space.points, self.axis_count, thread_count)
            transform = transform.truncate_axes(transform.axis_count)
        if self.cell_count and quantizer is None:
            inputs = space, transform, self.cell_count, thread_count
            *_, (quantizer, _) = coarse_quantizer.train_coarse_quantizers(*inputs)
        return engine.ScanEngine(space, thread_count, self.is_quantized, transform, quantizer)


@dataclass(frozen=True)
class SinglePassFactory:
    is_quantized: bool

    @property
    def name(self) -> str:
        return f"{'8-bit' if self.is_quantized else 'float'} single pass"

    def supports_space(self, space: MetricSpace) -> bool:
        # Jaccard is filtered on normalized rows, which only a scan keeps.
        return space.supports_filter(self.is_quantized) and type(space.norm) is not norms.Jaccard

    def build_engine(self, space: MetricSpace, thread_count: int) -> Engine:
        from vicino.search.engines.scan.single_pass import SinglePassEngine

        return SinglePassEngine(space, self.is_quantized)


@dataclass(frozen=True)
class InvertedIndexFactory:
    name = "inverted index"

    def supports_space(self, space: MetricSpace) -> bool:
        return not isinstance(space.points, ndarray)

    def build_engine(self, space: MetricSpace, thread_count: int) -> Engine:
        from vicino.search.engines.inverted_index import InvertedIndexEngine

        return InvertedIndexEngine(space)


@dataclass(frozen=True)
class GpuFactory:
    """Requested by `device`; the planner never selects it."""

    device: str

    @property
    def name(self) -> str:
        return f"gpu on {self.device}"

    def supports_space(self, space: MetricSpace) -> bool:
        is_euclidean = type(space.norm) is norms.Euclidean and space.norm.max_differences is None
        return is_euclidean and isinstance(space.points, ndarray)

    def build_engine(self, space: MetricSpace, thread_count: int) -> Engine:
        from vicino.search.engines import gpu

        return gpu.GpuEngine(space, gpu.find_device(self.device))


# Every CPU engine. The planner selects its own numbers of axes and cells.
ENGINE_FACTORIES: tuple[EngineFactory, ...] = (
    NumpyFactory(),
    ScanFactory(is_quantized=True),
    ScanFactory(is_quantized=False),
    ScanFactory(is_quantized=True, cell_count=128),
    ScanFactory(is_quantized=False, cell_count=128),
    ScanFactory(is_quantized=True, axis_count=32),
    SinglePassFactory(is_quantized=True),
    SinglePassFactory(is_quantized=False),
    TreeFactory(),
    InvertedIndexFactory(),
)


def find_factories(space: MetricSpace) -> list[EngineFactory]:
    return [factory for factory in ENGINE_FACTORIES if factory.supports_space(space)]
