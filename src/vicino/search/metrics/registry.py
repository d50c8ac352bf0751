"""Each metric, as a norm for the engines to search and a conversion back to its own distance."""

import difflib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import DistanceMetric, pairwise_distances

from vicino.kernels import norms
from vicino.search.metrics import angular, exact
from vicino.search.metrics.exact import EntryDistances, PairedDistances, compute_entry_distances
from vicino.utils.arrays import Rows
from vicino.utils.blas import limit_blas_threads
from vicino.utils.parallel import make_row_slices, run_parallel_chunked

EPSILON = 2.0**-52
SQUARE_UNDERFLOW_DISTANCE = 1e-155  # shorter distances can tie once they are squared


@dataclass(frozen=True)
class Metric:
    """Engines search `embed(rows)` under `norm`.

    The norm's distance is the metric's, or `from_norm_distance` converts it, or it only selects
    the candidates for `compute_distances`, which reads the rows as they are stored. A metric
    without a norm is evaluated on all pairs by `compute_pairwise`.
    """

    name: str
    norm: norms.Norm | None = None
    embed: Callable[[Rows], Rows] | None = None
    to_norm_distance: Callable[[Any], Any] = lambda distance: distance
    from_norm_distance: Callable[[ndarray], ndarray] | None = None
    compute_distances: EntryDistances | None = None
    compute_pairwise: Callable[[Rows, Rows], ndarray] | None = None  # (queries, rows)
    # Bounds on how far rounding in `embed` moves a query's distances.
    relative_error: float = 0
    get_absolute_errors: Callable[[ndarray], Any] | None = None
    validate_rows: Callable[[ndarray], None] | None = None
    supports_sparse: bool = False
    may_overflow: bool = False  # in `embed`
    max_safe_value: float = np.inf  # beyond it, the metric may overflow although the norm does not
    # An equivalent metric that filters in float32, if that suits the training rows.
    get_approximate_variant: Callable[[Rows], Metric | None] = lambda rows: None

    @property
    def is_pure_norm(self) -> bool:
        """Whether the metric is its norm, with no other step."""
        converts = self.embed or self.from_norm_distance or self.compute_distances
        return not (converts or self.compute_pairwise or self.validate_rows)

    def embed_rows(self, rows: Rows, thread_count: int) -> Rows:
        """Return the points that engines search, computed in cache-sized chunks."""
        if (embed := self.embed) is None:
            return rows
        if sparse.issparse(rows):
            return embed(rows)
        template = embed(rows[:0])
        points = np.empty((len(rows), template.shape[1]), template.dtype)

        def embed_chunk(chunk: slice) -> None:
            with np.errstate(all="ignore"):
                points[chunk] = embed(rows[chunk])
            if self.may_overflow and not np.isfinite(points[chunk]).all():
                raise ValueError(f"X has values too large to scale for the {self.name} metric.")

        chunks = make_row_slices(rows.shape, min(1 << 17, 8192 + rows.size // 8))
        run_parallel_chunked(embed_chunk, chunks, thread_count)
        return points


def _make_minkowski(column_count: int, p: float = 2, w: Any = None) -> Metric:
    if not (isinstance(p, Real) and p > 0):
        raise ValueError(f"p must be a number above 0 for the Minkowski metric, not {p!r}.")
    p = float(p)
    norm_classes = {1: norms.Manhattan, 2: norms.Euclidean, np.inf: norms.Chebyshev}
    norm = norm_classes.get(p, norms.Minkowski)(p)
    if w is not None:
        return _make_weighted(norm, _validate_column_values("w", w, column_count))
    if p in norm_classes:
        return Metric(type(norm).__name__.lower(), norm, supports_sparse=p <= 2)
    compute_distances = partial(
        compute_entry_distances, partial(exact.compute_paired_distances, norm)
    )
    return Metric("minkowski", norm, compute_distances=compute_distances, relative_error=1e-13 / p)


def make_capped_metric(p: float, max_differences: ndarray) -> Metric:
    """Return the Manhattan or Euclidean metric with each column's |difference| clipped."""
    norm_class = norms.Manhattan if p == 1 else norms.Euclidean
    return Metric("capped", norm_class(float(p), np.array(max_differences, float)))


def _make_weighted(norm: norms.Norm, weights: ndarray, name: str = "minkowski") -> Metric:
    columns, p = np.flatnonzero(weights), norm.p
    if not len(columns):
        raise ValueError("The column weights w are all 0, so no row is nearer than another.")

    def compute_paired(a: ndarray, b: ndarray) -> ndarray:
        return exact.compute_norms((a - b)[:, columns], p, weights[columns])

    if p < 1:  # without a triangle inequality, the rounding in scaled rows has no bound
        return Metric(name, compute_pairwise=partial(_compute_all_pairs, compute_paired))

    def scale_columns(rows: ndarray) -> ndarray:
        return rows.take(columns, axis=1) * weights[columns] ** (1 / p)

    def get_absolute_errors(queries: ndarray) -> ndarray:
        return abs(scale_columns(queries)).sum(axis=1) * (8 * EPSILON) + 1e-320

    return Metric(
        name,
        norm,
        scale_columns,
        compute_distances=partial(compute_entry_distances, compute_paired),
        relative_error=1e-12,
        get_absolute_errors=get_absolute_errors,
        may_overflow=True,
    )


def _make_seuclidean(column_count: int, V: Any) -> Metric:
    variances = _validate_column_values("V", V, column_count)
    if not (variances > 1e-308).all():
        raise ValueError(f"V is 0 for column {variances.argmin()}. Drop that constant column.")
    return _make_weighted(norms.Euclidean(2.0), 1 / variances, "seuclidean")


def _make_sqeuclidean(column_count: int) -> Metric:
    def compute_paired(a: ndarray, b: ndarray) -> ndarray:
        return exact.sum_in_order((a - b) ** 2)

    return Metric(
        "sqeuclidean",
        norms.Euclidean(2.0),
        to_norm_distance=np.sqrt,
        compute_distances=partial(compute_entry_distances, compute_paired),
        relative_error=1e-15,
        get_absolute_errors=lambda queries: SQUARE_UNDERFLOW_DISTANCE,
        max_safe_value=1e153 / column_count**0.5,
    )


def _make_mahalanobis(column_count: int, V: Any = None, VI: Any = None) -> Metric:
    if V is None and VI is None:
        raise ValueError("The mahalanobis metric needs V or VI in metric_params.")
    name, matrix = ("V", np.array(V, float)) if VI is None else ("VI", np.array(VI, float))
    shape = (column_count, column_count)
    if matrix.shape != shape or not np.isfinite(matrix).all():
        raise ValueError(f"{name} must be a finite matrix of shape {shape}.")
    precision = np.linalg.inv(matrix) if VI is None else matrix

    def compute_paired(a: ndarray, b: ndarray) -> ndarray:
        scale_factors = exact.compute_binary_scales(a - b)
        differences = exact.divide_rows(a - b, scale_factors)
        # einsum, because BLAS may round the same row differently in another batch.
        squares = exact.sum_in_order(np.einsum("ij,jk->ik", differences, precision) * differences)
        return np.sqrt(squares.clip(min=0)) * scale_factors

    # Equilibrate first: columns in different units make the matrix look ill-conditioned.
    scales = np.sqrt(abs(precision.diagonal())).clip(min=1e-150)
    equilibrated = (precision + precision.T) / 2 / scales / scales[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(equilibrated)
    error = 8 * column_count**1.5 * EPSILON * abs(eigenvalues).max()
    if eigenvalues[0] < 1e3 * error:
        return Metric("mahalanobis", compute_pairwise=partial(_compute_all_pairs, compute_paired))
    whitening = scales[:, None] * eigenvectors * np.sqrt(eigenvalues)
    return Metric(
        "mahalanobis",
        norms.Euclidean(2.0),
        embed=limit_blas_threads()(lambda rows: rows @ whitening),
        compute_distances=partial(compute_entry_distances, compute_paired),
        relative_error=error / eigenvalues[0],
        get_absolute_errors=lambda rows: np.einsum("ij,j->i", abs(rows), scales) * error + 1e-300,
        may_overflow=True,
    )


def _make_chord_metric(name: str, embed: Callable[[Rows], Rows]) -> Metric:
    return Metric(
        name,
        angular.CHORD_NORM,
        embed,
        to_norm_distance=lambda distance: (2 * distance) ** 0.5,
        from_norm_distance=angular.convert_chords_to_cosine,
        get_absolute_errors=lambda queries: SQUARE_UNDERFLOW_DISTANCE,
    )


def _make_cosine(column_count: int) -> Metric:
    metric = replace(_make_chord_metric("cosine", angular.normalize_rows), supports_sparse=True)
    variant = replace(
        metric,
        embed=angular.normalize_rows_approximately,
        from_norm_distance=None,
        compute_distances=angular.compute_cosine_distances,
        get_absolute_errors=lambda queries: angular.get_normalization_error(column_count),
    )

    def get_approximate_variant(rows: Rows) -> Metric | None:
        return variant if angular.is_float32_sufficient(rows) else None

    return replace(metric, get_approximate_variant=get_approximate_variant)


def _make_correlation(column_count: int) -> Metric:
    def standardize_rows(rows: ndarray) -> ndarray:
        rows = exact.divide_rows(rows, exact.compute_binary_scales(rows))
        rows -= rows[:, :1].copy()  # makes a constant row exactly zero
        # Unlike subtracting a mean, this is exact for integers, so perfectly correlated rows tie.
        return angular.normalize_rows(rows * column_count - rows.sum(axis=1, keepdims=True))

    return _make_chord_metric("correlation", standardize_rows)


def _make_haversine(column_count: int) -> Metric:
    def raise_dimension_error(rows: ndarray) -> ndarray:
        raise ValueError(
            f"Haversine distance only valid in 2 dimensions, but X has {column_count}."
        )

    if column_count != 2:  # fails at the first search, as in scikit-learn
        return Metric("haversine", norms.Euclidean(2.0), raise_dimension_error)

    def validate_radians(rows: ndarray) -> None:
        is_invalid = (abs(rows[:, 0]) > 0.5000005 * np.pi) | (abs(rows[:, 1]) > 2.000002 * np.pi)
        if is_invalid.any():
            row = is_invalid.argmax()
            raise ValueError(
                f"The haversine metric expects (latitude, longitude) in radians, but row {row} is "
                f"{rows[row].tolist()}. Convert degrees with numpy.radians."
            )

    def compute_paired(a: ndarray, b: ndarray) -> ndarray:
        sines = np.sin((a - b) / 2)
        scale_factors = exact.compute_binary_scales(sines)
        north, east = exact.divide_rows(sines, scale_factors).T
        squares = north**2 + np.cos(a[:, 0]) * np.cos(b[:, 0]) * east**2
        return 2 * np.arcsin((np.sqrt(squares.clip(min=0)) * scale_factors).clip(max=1))

    return Metric(
        "haversine",
        norms.Euclidean(2.0),
        angular.embed_on_sphere,
        to_norm_distance=lambda distance: 2 * np.sin(np.minimum(distance, np.pi) / 2),
        compute_distances=partial(compute_entry_distances, compute_paired),
        relative_error=1e-13,
        get_absolute_errors=lambda queries: angular.SPHERE_ERROR,
        validate_rows=validate_radians,
    )


def _make_hamming(column_count: int, w: Any = None) -> Metric:
    if w is None:
        return Metric("hamming", norms.Hamming(1.0))
    weights = _validate_column_values("w", w, column_count)
    return Metric("hamming", compute_pairwise=partial(cdist, metric="hamming", w=weights))


def _make_scipy_metric(name: str, column_count: int) -> Metric:
    scipy_name = "rogerstanimoto" if name == "sokalmichener" else name  # the same formula
    return Metric(
        name,
        embed=None if name in ("braycurtis", "canberra") else lambda rows: rows != 0,
        compute_pairwise=lambda a, b: np.nan_to_num(cdist(a, b, scipy_name)),  # 0 / 0 for zero rows
    )


def _make_callable_metric(column_count: int, func: Callable[..., float], **params: Any) -> Metric:
    def compute_pairwise(queries: Rows, rows: Rows) -> ndarray:
        return pairwise_distances(queries.astype(float), rows, metric=partial(func, **params))

    return Metric("pyfunc", compute_pairwise=compute_pairwise, supports_sparse=True)


# Each takes the column count and `metric_params`.
METRIC_FACTORIES: dict[str, Callable[..., Metric]] = {
    **dict.fromkeys(["minkowski", "p"], _make_minkowski),
    **dict.fromkeys(["euclidean", "l2"], lambda count: _make_minkowski(count, 2)),
    **dict.fromkeys(["manhattan", "cityblock", "l1"], lambda count: _make_minkowski(count, 1)),
    **dict.fromkeys(["chebyshev", "infinity"], lambda count: _make_minkowski(count, np.inf)),
    "sqeuclidean": _make_sqeuclidean,
    "seuclidean": _make_seuclidean,
    "mahalanobis": _make_mahalanobis,
    "cosine": _make_cosine,
    "correlation": _make_correlation,
    "haversine": _make_haversine,
    "hamming": _make_hamming,
    "jaccard": lambda count: Metric(
        "jaccard", norms.Jaccard(1.0), lambda rows: (rows != 0).view(np.uint8)
    ),
    "nan_euclidean": lambda count: Metric("nan_euclidean", norms.NanEuclidean(2.0)),
    "pyfunc": _make_callable_metric,
    "precomputed": lambda count: Metric(
        "precomputed", compute_pairwise=lambda queries, rows: queries, supports_sparse=True
    ),
    **{
        name: partial(_make_scipy_metric, name)
        for name in (
            *("braycurtis", "canberra", "dice", "rogerstanimoto"),
            *("russellrao", "sokalmichener", "sokalsneath", "yule"),
        )
    },
}


def resolve_metric(metric: Any, params: dict[str, Any], column_count: int) -> Metric:
    """Return the `Metric` for an estimator's `metric` and `metric_params`."""
    if isinstance(metric, Metric):
        return metric
    if isinstance(metric, DistanceMetric):
        return Metric(type(metric).__name__, compute_pairwise=metric.pairwise, supports_sparse=True)
    if callable(metric):
        return _make_callable_metric(column_count, metric, **params)
    if not isinstance(metric, str) or metric not in METRIC_FACTORIES:
        names = sorted(METRIC_FACTORIES)
        matches = difflib.get_close_matches(str(metric).lower(), names, 1)
        hint = f"Did you mean {matches[0]!r}?" if matches else f"Choose from {names}."
        raise ValueError(f"The metric {metric!r} is not valid. {hint}")
    factory = METRIC_FACTORIES[metric]
    try:
        _get_signature(factory).bind(column_count, **params)  # its errors name only the parameter
        return factory(column_count, **params)
    except TypeError as error:
        raise ValueError(f"metric_params are not valid for {metric!r}: {error}.") from None


_get_signature = cache(inspect.signature)


def _validate_column_values(name: str, raw_values: Any, column_count: int) -> ndarray:
    values = np.array(raw_values, float)
    if values.shape != (column_count,):
        raise ValueError(f"{name} must have one value for each of the {column_count} columns of X.")
    if not (is_valid := np.isfinite(values) & (values >= 0)).all():
        column = is_valid.argmin()
        raise ValueError(
            f"{name} must be finite and at least 0, but is {values[column]} for column {column}."
        )
    return values


def _compute_all_pairs(compute_paired: PairedDistances, queries: ndarray, rows: ndarray) -> ndarray:
    matrix = np.empty((len(queries), len(rows)))
    with np.errstate(all="ignore"):
        for chunk in make_row_slices(rows.shape):
            chunk_rows = rows[chunk].astype(float)
            for distances, query in zip(matrix, queries.astype(float), strict=True):
                distances[chunk] = compute_paired(chunk_rows, query[None])
    return matrix
