"""The classifiers: a vote of the k nearest rows, or of those within a radius."""

import copy
from typing import Any, Self

import numpy as np
from numpy import ndarray
from sklearn.base import ClassifierMixin

from vicino.estimators.base import register_with_sklearn
from vicino.estimators.docstrings import add_parameter_docs
from vicino.estimators.parameters import store_parameters
from vicino.estimators.supervised import KNeighborsVoteMixin, RadiusVoteMixin, SupervisedBase
from vicino.prediction.predictor import ClassPredictor, WeightedNeighbors
from vicino.prediction.targets import ClassificationTargets, find_weighted_classes
from vicino.prediction.weights import VoteParams
from vicino.search.index import Index
from vicino.utils.memory import check_fits_in_memory
from vicino.utils.parallel import get_thread_count
from vicino.utils.transaction import read_snapshot, update_atomically
from vicino.utils.warning import warn_caller


class BaseNeighborsClassifier(ClassifierMixin, SupervisedBase):
    _targets: ClassificationTargets
    class_weight: Any
    vote_ties: str

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _make_targets(self, y: ndarray) -> ClassificationTargets:
        return ClassificationTargets(y)

    def _make_predictor(self, params: VoteParams) -> ClassPredictor:
        return ClassPredictor(self._targets, self._index, params, self.class_weight, self.vote_ties)

    def _store_targets(self, y: Any, sample_weight: Any, row_count: int, reset: bool) -> None:
        super()._store_targets(y, sample_weight, row_count, reset)
        self._update_class_attributes()

    @update_atomically
    def set_params(self, **params: Any) -> Self:
        """Set the parameters of this estimator, and return it."""
        super().set_params(**params)
        if "class_weight" in params and isinstance(getattr(self, "_index", None), Index):
            self._update_active_rows()
        return self

    def _update_active_rows(self) -> None:
        """Index the rows again if `class_weight` has changed which of them have weight 0."""
        is_active = self._find_active_rows()
        is_active = None if is_active is None or is_active.all() else is_active
        if not np.array_equal(is_active, self._index.is_active):  # type: ignore[arg-type]
            index = copy.copy(self._index)
            index.set_active_rows(
                is_active, self._get_deduplication_keys(), get_thread_count(self.n_jobs)
            )
            self._store_index(index)

    def _update_class_attributes(self) -> None:
        self.outputs_2d_ = self._targets.is_2d
        self.classes_: Any = self._unwrap_outputs(list(self._targets.classes))

    def _unwrap_outputs(self, items: list[Any]) -> Any:
        return items if self._targets.is_2d else items[0]

    @update_atomically
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        super().fit(X, y, sample_weight)
        # Not in `partial_fit`, where a class that has a weight may be yet to come.
        self._targets.compute_class_weights(self.class_weight)
        return self

    @update_atomically
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add training rows, which may bring new classes. Results are those of a fresh `fit`.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        classes : array-like, optional
            Classes to give a column in `predict_proba` before any row has them. With several
            outputs, one array for each.
        """
        self._fit_incrementally(X, y, sample_weight)
        if classes is not None:
            by_output = classes if self.outputs_2d_ else [classes]
            self._targets.add_classes(list(map(np.asarray, by_output)))
            self._update_class_attributes()
        return self

    def _predict_codes(self, X: Any) -> ndarray:
        """Return codes[query, output], or -1 for a query with no neighbor."""
        queries, predictor = self._prepare_prediction(X)
        needs_exact_order = self.vote_ties != "first" or not predictor.has_equal_weights()
        params = predictor.make_search_params(queries.row_filter, needs_exact_order)
        if not self.outputs_2d_ and (single := self._vote_single_query(queries, predictor, params)):
            return predictor.predict_codes(single, 0)[:, None]
        codes = np.full((queries.rows.shape[0], len(self._targets.classes)), -1, np.int32)

        def store_codes(votes: WeightedNeighbors) -> None:
            for output in range(codes.shape[1]):
                codes[:, output][votes.query_indices] = predictor.predict_codes(votes, output)

        self._run_vote(queries, predictor, params, store_codes, [codes])
        return codes

    def _predict_probabilities(self, X: Any) -> list[ndarray]:
        """Return each output's probabilities[query, class], all 0 for a query with no neighbor."""
        queries, predictor = self._prepare_prediction(X)
        params = predictor.make_search_params(queries.row_filter, not predictor.has_equal_weights())
        sizes, query_count = list(map(len, self._targets.classes)), queries.rows.shape[0]
        if single := self._vote_single_query(queries, predictor, params):
            return [predictor.compute_probabilities(single, output) for output in range(len(sizes))]
        check_fits_in_memory(8 * query_count * sum(sizes), f"Probabilities of {sum(sizes)} classes")
        outputs = [np.zeros((query_count, size)) for size in sizes]

        def store_probabilities(votes: WeightedNeighbors) -> None:
            for output, probabilities in enumerate(outputs):
                probabilities[votes.query_indices] = predictor.compute_probabilities(votes, output)

        self._run_vote(queries, predictor, params, store_probabilities, outputs)
        return outputs

    @read_snapshot
    def predict(self, X: Any) -> ndarray:
        """Return the class with the most votes. `X=None` predicts each training row without itself.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        codes = self._predict_codes(X)
        labels = self._targets.decode_values(codes)
        return labels if self.outputs_2d_ else labels[:, 0]

    @read_snapshot
    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote. `X=None` excludes each training row in turn.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list of one for each output
            Columns follow `classes_`.
        """
        return self._unwrap_outputs(self._predict_probabilities(X))


@register_with_sklearn
@add_parameter_docs()
class KNeighborsClassifier(KNeighborsVoteMixin, BaseNeighborsClassifier):
    """Predict the class that the k nearest training rows vote for.

    {parameters}

    Attributes
    ----------
    classes_ : ndarray, or a list of one for each output
        The sorted labels, in the order of the columns of `predict_proba`.
    n_neighbors_, n_samples_fit_, n_features_in_ : int
        The resolved k, and the numbers of training rows and columns.
    effective_metric_, effective_metric_params_, feature_names_in_, outputs_2d_
        As in scikit-learn.

    Examples
    --------
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["low", "low", "low", "high"])
    >>> model.predict([[1.5]]).tolist()
    ['low']
    """

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: str = "share",
        vote_ties: str = "first",
        class_weight: Any = None,
        temperature: float = 0.07,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())


@register_with_sklearn
@add_parameter_docs()
class RadiusNeighborsClassifier(RadiusVoteMixin, BaseNeighborsClassifier):
    """Predict the class that the training rows within a radius vote for.

    {parameters}

    Attributes
    ----------
    outlier_label_ : list with a label for each output, or None
        The label that is predicted for a query with no neighbor.
    classes_, n_samples_fit_, n_features_in_, feature_names_in_, outputs_2d_
    effective_metric_, effective_metric_params_
        As in scikit-learn.
    """

    outlier_label: Any

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        outlier_label: Any = None,
        vote_ties: str = "first",
        class_weight: Any = None,
        temperature: float = 0.07,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        store_parameters(self, locals())

    def _update_class_attributes(self) -> None:
        super()._update_class_attributes()
        outlier_label, classes = self.outlier_label, self._targets.classes
        if outlier_label is None:
            self.outlier_label_ = None
        elif isinstance(outlier_label, str) and outlier_label == "most_frequent":
            self.outlier_label_ = [
                labels[(totals * find_weighted_classes(labels, self.class_weight)).argmax()]
                for labels, totals in zip(classes, self._targets.class_totals, strict=True)
            ]
        else:
            labels = (
                list(outlier_label)
                if isinstance(outlier_label, list | tuple | ndarray)
                else [outlier_label] * len(classes)
            )
            if len(labels) != len(classes):
                raise ValueError(
                    f"The length of outlier_label, {len(labels)}, is not the number of outputs, "
                    f"{len(classes)}."
                )
            for label, output_classes in zip(labels, classes, strict=True):
                if np.ndim(label) or not (
                    output_classes.dtype == object or _is_compatible_label(label, output_classes)
                ):
                    raise TypeError(
                        f"outlier_label {label!r} is not a label like {output_classes[0]!r}."
                    )
            self.outlier_label_ = labels

    def _get_outlier_labels(self, is_outlier: Any) -> list[Any]:
        if self.outlier_label_ is None:
            rows = np.flatnonzero(is_outlier)
            raise ValueError(
                f"No neighbors found for test samples {rows[:10].tolist()} ({len(rows)} in all). "
                "Use a larger radius, or give an outlier_label."
            )
        for label, classes in zip(self.outlier_label_, self._targets.classes, strict=True):
            if label not in classes:
                warn_caller(
                    f"Outlier label {label} is not in training classes. All class probabilities "
                    "of outliers will be assigned with 0."
                )
        return self.outlier_label_

    @read_snapshot
    def predict(self, X: Any) -> ndarray:
        """Return the class with the most votes, or `outlier_label` for a query with no neighbor."""
        codes = self._predict_codes(X)
        labels, is_outlier = self._targets.decode_values(codes), codes[:, 0] < 0
        if is_outlier.any():
            outlier_labels = np.array(
                self._get_outlier_labels(is_outlier), object if labels.dtype == object else None
            )
            labels = np.where(is_outlier[:, None], outlier_labels, labels)
        return labels if self.outputs_2d_ else labels[:, 0]

    @read_snapshot
    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote. With no neighbor, `outlier_label` has it all."""
        probabilities = self._predict_probabilities(X)
        if (is_outlier := ~probabilities[0].any(axis=1)).any():
            for output, label in enumerate(self._get_outlier_labels(is_outlier)):
                probabilities[output][is_outlier] = self._targets.classes[output] == label
        return self._unwrap_outputs(probabilities)


def _is_compatible_label(label: Any, classes: ndarray) -> bool:
    """Return whether one array can hold both without changing the dtype kind of `classes`."""
    if isinstance(label, str) != (classes.dtype.kind == "U"):
        return False
    kinds = {np.append(classes, label).dtype.kind, classes.dtype.kind}
    return len(kinds) == 1 or kinds == {"i", "u"}
