"""Filtering on a GPU's tensor cores. The only module that imports PyTorch.

One float16 matrix product scores every row for a batch of queries. One pass takes the minimum of
each block of rows, and all selection runs on those minima, a hundredth of the matrix. Only the few
rows that the error bound cannot prune return to the CPU, for the re-rank kernel.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from vicino.kernels.candidates import CandidateBuffers
from vicino.kernels.norms import Euclidean
from vicino.search.batching import BatchPolicy
from vicino.search.engines.base import QueryBatch
from vicino.search.engines.compiled import CompiledEngine, OperationCounts
from vicino.search.metrics.registry import Metric
from vicino.search.metrics.space import MetricSpace
from vicino.utils.arrays import Rows
from vicino.utils.parallel import PerProcessLock, check_cancelled, make_row_slices
from vicino.utils.sampling import compute_robust_center, sample_rows

try:
    import torch
    from torch import Tensor
except ModuleNotFoundError as error:
    raise ImportError("device='cuda' needs PyTorch: install the extra vicino[gpu].") from error

MAX_CODE_NORM = 2.0**15  # so that a code's values and the terms of its squared norm fit in float16
NORM_TERM_SCALES = (2.0**14, 2.0**3, 2.0**-8)  # a float16 has 11 significant bits
BLOCK_ROW_COUNT = 128
BYTES_PER_SCORE = 64  # if every row passes; a typical search needs little more than 4


def validate_device(device: str, metric: Metric, rows: Rows) -> None:
    """Raise unless `device` can search `rows` under `metric`."""
    if type(metric.norm) is not Euclidean or metric.norm.max_differences is not None:
        raise ValueError(
            f"device={device!r} has no {metric.name} metric like this one. It has euclidean, "
            "cosine and the metrics that reduce to them. Use device='cpu'."
        )
    if not isinstance(rows, ndarray):
        raise ValueError(f"device={device!r} takes no sparse X. Make it dense or use device='cpu'.")
    if 2 * rows.shape[0] * _get_code_size(rows.shape[1]) > _get_free_bytes(find_device(device)):
        raise MemoryError(f"X does not fit the free memory of {device!r}, at 2 bytes a value.")


def find_device(name: str) -> torch.device:
    device, count = torch.device(name), torch.cuda.device_count()
    if not torch.cuda.is_available() or (device.index or 0) >= count:
        raise ValueError(
            f"device={name!r} is not available: PyTorch {torch.__version__} finds {count} GPUs. "
            "Use device='cpu'."
        )
    # The current device is thread-local, so resolve it to an index.
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def _get_free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return 1 << 30
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached_bytes


def _get_code_size(column_count: int) -> int:
    """Pad to a multiple of 16 values, on which tensor cores are fastest."""
    return -(-(column_count + len(NORM_TERM_SCALES)) // 16) * 16


def _cast_to_float16(values: Tensor) -> Tensor:
    """Flush subnormals to zero, so that it does not matter whether the hardware does."""
    return values.masked_fill(values.abs() < 2.0**-14, 0).half()


def compute_products(queries: Tensor, rows: Tensor) -> Tensor:
    """Return queries @ rows.T, from float16 to float32, accumulating in at least float32."""
    # Reduced-precision reductions use the output's type, so a float32 output prevents them.
    if queries.is_cuda and not torch.backends.cuda.matmul.allow_fp16_accumulation:
        with torch.autocast("cuda", enabled=False):
            return torch.mm(queries, rows.T, out_dtype=torch.float32)
    # Here PyTorch rejects that product. No global setting lowers the precision of float64.
    products = queries.new_empty((len(queries), len(rows)), dtype=torch.float32)
    for chunk in make_row_slices(rows.shape, 1 << 24):
        products[:, chunk] = queries.double() @ rows[chunk].double().T
    return products


class Float16Codes(NamedTuple):
    """Points that were centered, scaled, clipped to a box and rounded to float16."""

    codes: Tensor
    norms: Tensor
    errors: Tensor  # how far rounding moved each point
    is_clipped: Tensor


class GpuEngine(CompiledEngine):
    """For codes a of a query and b of a row, the score is |b|^2 / 2 - a.b = (|a-b|^2 - |a|^2) / 2.

    Two errors separate a score from the true, scaled distance d:

    Encoding. Clipping to a box increases no distance, so by the triangle inequality
    d >= |a-b| - error(a) - error(b). If neither was clipped, d <= |a-b| + error(a) + error(b).
    An outlier thus loosens no bound but its own.

    Accumulation. Products of float16 are exact in float32. A tensor core aligns n >= 4 of them and
    the running sum to the largest, truncates each to 24 bits or more, and truncates the total. That
    loses under (n + 2) * 2^-23 of the sum of magnitudes, so 2^-22 a term covers it in any order,
    with a margin for our float64 arithmetic. The magnitudes sum to at most |b|^2 / 2 + |a| |b|, and
    the terms of |b|^2 / 2 miss it by under a relative 2^-32 and an absolute 2^-22.
    """

    _min_capacity = 256  # a buffer that overflows costs another pass over the rows

    def __init__(self, space: MetricSpace, device: torch.device) -> None:
        super().__init__(space)
        self.device, self._lock = device, PerProcessLock()
        points, (row_count, column_count) = space.points, space.points.shape
        center, self.box = compute_robust_center(points), MAX_CODE_NORM / column_count**0.5
        max_abs = abs(sample_rows(points, 1024) - center).max(axis=1)
        typical = np.quantile(max_abs[max_abs > 0], 0.99, method="lower") if max_abs.any() else 1
        # Scaling by a power of two is exact. Points 32 times as far as `typical` stay in the box.
        self.scale = 2.0 ** min(math.floor(math.log2(self.box / 32) - math.log2(typical)), 1000)
        self.center = self._upload_array(center)
        self.groups = None if space.groups is None else self._upload_array(space.groups)

        padded_count = -(-row_count // BLOCK_ROW_COUNT) * BLOCK_ROW_COUNT
        self.rows = Float16Codes(
            self.center.new_zeros(
                (padded_count, _get_code_size(column_count)), dtype=torch.float16
            ),
            self.center.new_zeros(padded_count),
            self.center.new_zeros(padded_count),
            self.center.new_zeros(padded_count, dtype=torch.bool),
        )
        for chunk in make_row_slices(points.shape, min(1 << 24, _get_free_bytes(device) // 64)):
            check_cancelled()
            encoded = self._encode_points(points[chunk], is_row=True)
            for field, values in zip(self.rows, encoded, strict=True):
                field[chunk] = values
        self.max_norm = self.rows.norms.max().item()
        self.error_per_norm = (self.rows.errors / (self.rows.norms + 1)).max().item()

    def _upload_array(self, array: ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(array), device=self.device)

    def _encode_points(self, points: ndarray, is_row: bool) -> Float16Codes:
        """A row's code is (b, the terms of |b|^2 / 2), and a query's is (-a, the terms' scales)."""
        scaled = (self._upload_array(points).double() - self.center) * self.scale
        clipped, column_count = scaled.clamp(-self.box, self.box), points.shape[1]
        rounded = _cast_to_float16(clipped)
        norms = rounded.double().norm(dim=1)
        codes = rounded.new_zeros((len(rounded), _get_code_size(column_count)))
        codes[:, :column_count] = rounded if is_row else -rounded
        remainder = norms**2 / 2
        for column, term_scale in enumerate(NORM_TERM_SCALES, column_count):
            codes[:, column] = _cast_to_float16(remainder / term_scale) if is_row else term_scale
            remainder -= codes[:, column].double() * term_scale
        # Centering rounds by at most MAX_CODE_NORM * 2^-53.
        errors = (rounded - clipped).norm(dim=1) + 2.0**-30
        return Float16Codes(codes, norms, errors, (clipped != scaled).any(dim=1))

    def _bound_accumulation_error(self, query_norms: Tensor, row_norms: Tensor) -> Tensor:
        magnitudes = row_norms * (row_norms / 2 + query_norms)
        return magnitudes * math.expm1(self.rows.codes.shape[1] * 2.0**-22) + 2.0**-21

    def _bound_kth_distances(
        self, queries: Float16Codes, blocks: Tensor, minima: Tensor, k: int
    ) -> Tensor:
        """Return a distance that k rows do not exceed: the best of each of the k best blocks."""
        best = minima.topk(k, largest=False, sorted=False).indices
        scores, offsets = blocks.gather(2, best[:, None].expand(-1, blocks.shape[1], -1)).min(dim=1)
        rows, norms = offsets * blocks.shape[2] + best, queries.norms[:, None]
        max_scores = scores + self._bound_accumulation_error(norms, self.rows.norms[rows])
        code_distances = (2 * max_scores + norms**2).sqrt()
        bounds = code_distances + self.rows.errors[rows] + queries.errors[:, None]
        is_clipped = self.rows.is_clipped[rows] | queries.is_clipped[:, None]
        return bounds.masked_fill(is_clipped, np.inf).amax(1)

    def _compute_score_thresholds(self, queries: Float16Codes, radii: Tensor) -> Tensor:
        """Return the highest score of a row within `radii`: finite, as inf marks excluded rows."""
        radii = radii.masked_fill(radii > 1e308 * self.scale, np.inf)  # distances that overflow tie
        # error(b) <= ratio * (|b| + 1), and |b| <= |a| + |a-b|. Solve for |a-b|.
        ratio, norms = self.error_per_norm, queries.norms
        distances = (radii + queries.errors + ratio * (norms + 1)) / (1 - ratio)
        error = self._bound_accumulation_error(norms, (norms + distances).clamp(max=self.max_norm))
        # Rounding is monotonic, so no float32 below this value exceeds the rounded value.
        return ((distances**2 - norms**2) / 2 + error).clamp(max=1e38).float()

    def _filter_rows(self, batch: QueryBatch, buffers: CandidateBuffers) -> tuple[ndarray, ndarray]:
        """Return each query's candidate count, and the candidates of those within capacity."""
        # Uploads synchronize the device, so all go first. The rest queues behind the product.
        queries, row_count = self._encode_points(batch.queries, is_row=False), len(self.points)
        radii = self._upload_array(buffers.state["threshold"]) * self.scale
        margins = self._upload_array(buffers.state["absolute_margin"]) * self.scale
        groups = None if batch.groups is None else self._upload_array(batch.groups)

        scores, k = compute_products(queries.codes, self.rows.codes), buffers.k
        scores[:, row_count:] = np.inf
        if groups is not None and self.groups is not None:
            scores[:, :row_count].masked_fill_(groups[:, None] == self.groups, np.inf)
        # A block's rows are strided: reads coalesce, and neighbors in sorted data are separated.
        size = math.isqrt(row_count // k) if k <= row_count else BLOCK_ROW_COUNT
        power_of_two = 1 << (size.bit_length() - 1)  # the largest that is at most `size`
        blocks = scores.view(len(scores), min(power_of_two, BLOCK_ROW_COUNT), -1)
        minima = blocks.amin(dim=1)
        if k <= row_count:
            kth = self._bound_kth_distances(queries, blocks, minima, k)
            radii = radii.minimum(kth * buffers.relative_margin + margins)
        thresholds = self._compute_score_thresholds(queries, radii)[:, None]

        query, block = (minima <= thresholds).nonzero().T
        hit, offset = (blocks[query, :, block] <= thresholds[query]).nonzero().T
        query_indices, rows = query[hit], offset * blocks.shape[2] + block[hit]
        sizes = torch.bincount(query_indices, minlength=len(scores))
        is_within_capacity = (sizes <= buffers.rows.shape[1])[query_indices]
        return sizes.cpu().numpy(), rows[is_within_capacity].cpu().numpy()

    def collect_candidates(self, batch: QueryBatch, buffers: CandidateBuffers) -> OperationCounts:
        with self._lock():  # one score matrix at a time, while other threads re-rank
            sizes, rows = self._filter_rows(batch, buffers)
        state, capacity = buffers.state, buffers.rows.shape[1]
        state["overflow_count"], state["min_overflow_distance"] = sizes * (sizes > capacity), 0
        state["candidate_count"] = sizes - state["overflow_count"]
        buffers.rows[:-1][np.arange(capacity) < state["candidate_count"][:, None]] = rows
        return ()

    def sort_candidates(self, batch: QueryBatch, buffers: CandidateBuffers) -> None:
        """The buffers hold no approximate distances to shrink by, so re-rank all candidates."""
        buffers = buffers._replace(k=len(self.space.points) + 1, needs_exact_order=True)
        super().sort_candidates(batch, buffers)

    def get_relative_error(self) -> float:
        return self.space.norm.compute_relative_error(self.space.points.shape[1], 2.0**-52)

    def get_batch_policy(self) -> BatchPolicy:
        """Use enough queries to amortize reading the rows, if their scores fit in memory."""
        score_count = min(_get_free_bytes(self.device) // BYTES_PER_SCORE, 1 << 30)
        return BatchPolicy(min(max(score_count // sum(self.rows.codes.shape), 1), 1024))

    def search_single_query(self, query: ndarray, k: int, needs_exact_order: bool) -> None:
        return None
