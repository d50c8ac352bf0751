"""The estimators, with their training rows in shards and their results as lazy arrays."""

import copy
from collections.abc import Callable
from functools import partial
from numbers import Number
from typing import Any, ClassVar, NoReturn, Self

import dask
import dask.array as da
import numpy as np
from numpy import ndarray
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from vicino.dask.candidate_source import attach_result
from vicino.dask.index import index_partitions, map_blocks
from vicino.dask.messages import QueryBlock, ShardRequest, ShardResult
from vicino.dask.partitions import make_shared_node
from vicino.dask.row_order import check_query_checksums
from vicino.dask.shard import ShardSummary
from vicino.estimators import classification, regression, unsupervised
from vicino.estimators.base import check_active_count
from vicino.estimators.mixins import KNeighborsMixin
from vicino.estimators.parameters import check_parameters
from vicino.prediction.targets import find_weighted_classes
from vicino.search.params import SearchParams
from vicino.utils.transaction import read_snapshot, update_atomically

BlockFunction = Callable[[Any, ShardRequest, QueryBlock, ShardResult], ndarray]


def make_unsupported_method(name: str) -> Callable[..., NoReturn]:
    def raise_unsupported(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported on a cluster: raises NotImplementedError."""
        raise NotImplementedError(f"{name} needs the single-machine vicino.{type(self).__name__}.")

    return raise_unsupported


class DistributedBase(KNeighborsMixin):
    _local_class: ClassVar[type]

    describe_engine = make_unsupported_method("describe_engine")
    partial_fit = make_unsupported_method("partial_fit")
    kneighbors_graph = make_unsupported_method("kneighbors_graph")

    @update_atomically
    def _fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        check_parameters(self, **vars(self))
        if self.metric == "precomputed":
            raise ValueError("A precomputed distance matrix cannot be split into shards.")
        model = self._local_class(**self.get_params(deep=False))
        model.effective_metric_, model.effective_metric_params_ = self._resolve_effective_metric()
        shards, summaries = index_partitions(model, X, y, sample_weight)
        columns = summaries[0].columns
        for summary in summaries:
            if not all(np.array_equal(summary.columns.get(n, ()), v) for n, v in columns.items()):
                raise ValueError(f"X's partitions differ: {columns}, and {summary.columns}.")
        active_count = sum(summary.active_count for summary in summaries)
        check_active_count(active_count)
        self._merge_summaries(summaries)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(model) | columns)
        self._index, self.n_samples_fit_ = shards, int(shards.starts[-1])
        self._inactive_count = self.n_samples_fit_ - active_count
        return self

    def _merge_summaries(self, summaries: list[ShardSummary]) -> None:
        """Learn what the vote needs to know of all the targets."""

    def _make_local_estimator(self) -> Any:
        """Return a single-machine model without the rows, which is small enough to send."""
        check_is_fitted(self)
        model = self._local_class()
        vars(model).update({name: v for name, v in vars(self).items() if name != "_index"})
        return model

    def _resolve_k_for(self, X: Any, k: Any = None) -> int:
        check_is_fitted(self)
        return self._resolve_feasible_k(k, X is None)

    def _search_lazily(self, X: Any, request: ShardRequest) -> Callable[..., da.Array]:
        """Return a function that makes a lazy array from the results of one shared search."""
        model = self._make_local_estimator()
        blocks, sizes = self._index.make_query_blocks(model, X, request)
        results = self._index.search_blocks(model, request, blocks)

        def make_array(function: BlockFunction, meta: ndarray) -> da.Array:
            apply = partial(_apply_to_block, function, meta, request)
            return map_blocks(apply, model, [blocks, results], sizes, meta)

        return make_array

    @read_snapshot
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return lazy arrays of distances and rows, which count from 0 through the partitions."""
        k = self._resolve_k_for(X, n_neighbors)
        self._index.check_stable_order()
        make_array = self._search_lazily(X, ShardRequest(SearchParams(k)))
        rows = make_array(partial(_get_dense, "rows"), np.empty((0, k), np.int64))
        distances = make_array(partial(_get_dense, "distances"), np.empty((0, k)))
        return (distances, rows) if return_distance else rows


def _apply_to_block(
    function: BlockFunction,
    meta: ndarray,
    request: ShardRequest,
    model: Any,
    block: QueryBlock,
    result: ShardResult | None,
) -> ndarray:
    # An empty block has no result, and the checksum 0.
    check_query_checksums(block.checksum, 0 if result is None else result.query_checksum)
    return meta if result is None else function(model, request, block, result)


def _get_entries(name: str, result: ShardResult) -> ndarray:
    return result.neighbors.distances if name == "distances" else result.payload[name]


def _get_dense(name: str, _: Any, __: Any, block: QueryBlock, result: ShardResult) -> ndarray:
    return _get_entries(name, result).reshape(len(block), -1)


def _get_ragged(name: str, _: Any, __: Any, block: QueryBlock, result: ShardResult) -> ndarray:
    return result.neighbors.split_entries(_get_entries(name, result))


def _call_method(method: str, output: int | None, *inputs: Any) -> ndarray:
    """Return the local estimator's `method` of the block, given `attach_result`'s arguments."""
    attached = attach_result(*inputs)
    predictions = getattr(attached.model, method)(attached.queries.rows)
    return predictions if output is None else predictions[output]


def _predict_for_scoring(
    meta: ndarray, request: ShardRequest, model: Any, block: QueryBlock, result: Any
) -> tuple[Any, ...]:
    """Return predictions, targets and weights that all come from one computation of the block."""
    y, sample_weight = block.scoring_inputs
    if isinstance(sample_weight, Number | None):
        sample_weight = np.full(len(y), 1 if sample_weight is None else sample_weight)
    predict = partial(_call_method, "predict", None)
    predictions = _apply_to_block(predict, meta, request, model, block, result)
    return predictions, np.asarray(y), np.asarray(sample_weight)


class NearestNeighbors(DistributedBase, unsupervised.NearestNeighbors):
    """`vicino.NearestNeighbors`, with the same parameters, for Dask arrays and data frames."""

    _local_class = unsupervised.NearestNeighbors
    radius_neighbors_graph = make_unsupported_method("radius_neighbors_graph")

    @read_snapshot
    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Return lazy arrays that hold an array of distances, and one of rows, for each query."""
        check_is_fitted(self)
        self._index.check_stable_order()
        params = SearchParams(None, self._resolve_radius(radius), "ties")
        make_array = self._search_lazily(X, ShardRequest(params))
        distances, rows = (
            make_array(partial(_get_ragged, name), np.empty(0, object))
            for name in ("distances", "rows")
        )
        return (distances, rows) if return_distance else rows


class DistributedSupervisedBase(DistributedBase):
    _targets: Any
    _score_function: ClassVar[Any]

    explain = make_unsupported_method("explain")

    def _merge_summaries(self, summaries: list[ShardSummary]) -> None:
        self._targets = summaries[0].targets

    def _make_request(self, k: int) -> ShardRequest:
        """Return the request whose results serve this model's vote."""
        model = self._make_local_estimator()._copy_with(_index=None)
        params = model._make_predictor(model._get_vote_params(k)).make_search_params()
        is_linear = getattr(self, "aggregate", None) == "linear"
        return ShardRequest(params, ("values", "points") if is_linear else ("values",))

    def _make_empty_predictions(self) -> ndarray:
        targets = self._targets
        dtype = np.result_type(*getattr(targets, "classes", [targets.time_dtype or float]))
        return np.empty((0, targets.values.shape[1]) if targets.is_2d else 0, dtype)

    @read_snapshot
    def predict(self, X: Any) -> Any:
        """Return a lazy array, chunked as X is. `X=None` excludes each training row in turn."""
        make_array = self._search_lazily(X, self._make_request(self._resolve_k_for(X)))
        return make_array(partial(_call_method, "predict", None), self._make_empty_predictions())

    @read_snapshot
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, or R². The predictions and `y` are brought to the client."""
        if y is None:
            raise ValueError("score requires y, but y is None.")
        if X is None:
            results = dask.compute(self.predict(None), y, sample_weight, traverse=False)
        else:
            model, request = (
                self._make_local_estimator(),
                self._make_request(self._resolve_k_for(X)),
            )
            blocks, _ = self._index.make_query_blocks(model, X, request, y, sample_weight)
            shard_results = self._index.search_blocks(model, request, blocks)
            meta = self._make_empty_predictions()
            predict = dask.delayed(partial(_predict_for_scoring, meta, request))
            tasks = map(
                partial(predict, make_shared_node(model)), blocks, shard_results, strict=True
            )
            parts = dask.compute(*tasks)
            results = tuple(map(np.concatenate, zip(*parts, strict=True)))
        predictions, y, sample_weight = results
        return float(self._score_function(y, predictions, sample_weight=sample_weight))


class KNeighborsClassifier(DistributedSupervisedBase, classification.KNeighborsClassifier):
    """`vicino.KNeighborsClassifier`, with the same parameters, for Dask arrays and data frames."""

    _local_class, _score_function = (
        classification.KNeighborsClassifier,
        staticmethod(accuracy_score),
    )

    def _merge_summaries(self, summaries: list[ShardSummary]) -> None:
        targets = copy.deepcopy(summaries[0].targets)
        for output in range(len(targets.classes)):
            labels = np.concatenate([summary.targets.classes[output] for summary in summaries])
            totals = np.concatenate([summary.targets.class_totals[output] for summary in summaries])
            try:
                targets.classes[output], codes = np.unique(labels, return_inverse=True)
            except TypeError as error:
                raise ValueError(f"The labels in y's partitions differ in type: {error}") from None
            targets.class_totals[output] = np.bincount(codes, totals)
        self._targets = targets
        self._update_class_attributes()
        self._weighted_classes = self._list_weighted_classes()

    def _list_weighted_classes(self) -> list[list[bool]]:
        return [find_weighted_classes(c, self.class_weight).tolist() for c in self._targets.classes]

    def _make_local_estimator(self) -> Any:
        model = super()._make_local_estimator()
        if self._list_weighted_classes() != self._weighted_classes:
            raise ValueError("class_weight now gives other classes a weight of 0. Call fit again.")
        return model

    @read_snapshot
    def predict_proba(self, X: Any) -> Any:
        """Return a lazy array of class probabilities, or a list of one for each output."""
        make_array = self._search_lazily(X, self._make_request(self._resolve_k_for(X)))
        arrays = []
        for output, classes in enumerate(self._targets.classes):
            predict = partial(_call_method, "predict_proba", output if self.outputs_2d_ else None)
            arrays.append(make_array(predict, np.empty((0, len(classes)))))
        return self._unwrap_outputs(arrays)


class KNeighborsRegressor(DistributedSupervisedBase, regression.KNeighborsRegressor):
    """`vicino.KNeighborsRegressor`, with the same parameters, for Dask arrays and data frames."""

    _local_class, _score_function = regression.KNeighborsRegressor, staticmethod(r2_score)
