"""The points and metric, equivalent to an encoder's distance, that are fastest to search.

The Manhattan distance is about three times as fast as the capped one. The 2n points at +w/2 and
-w/2 on n coordinate axes are all w apart, so a categorical feature with 2n codes can be expanded
into n uncapped coordinates.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray

from vicino.search.metrics.registry import Metric, make_capped_metric
from vicino.tables.encoding.table_encoder import TableEncoder

MIN_EXPANSION_BUDGET = 16  # coordinates; a wider table may add as many as it has features


class SearchEmbedding(NamedTuple):
    p: int
    max_differences: ndarray  # (feature_count,)
    # (feature_count,), 0 unless categorical. Consecutive codes are 2 * max_difference apart.
    code_counts: ndarray

    @classmethod
    def from_encoder(cls, encoder: TableEncoder) -> Self:
        code_counts = np.zeros(encoder.feature_count, np.intp)
        for indices, grid in zip(encoder.feature_indices, encoder.grids, strict=True):
            code_counts[indices[np.isfinite(encoder.max_differences[indices])]] = grid.entry_count
        return cls(encoder.p, encoder.max_differences, code_counts)

    @property
    def expands_categories(self) -> bool:
        budget = max(len(self.max_differences), MIN_EXPANSION_BUDGET)
        return self.p == 1 and 0 < self.code_counts.sum() / 2 <= budget

    @property
    def metric(self) -> str | Metric:
        if self.code_counts.any() and not self.expands_categories:
            return make_capped_metric(self.p, self.max_differences)
        return "manhattan" if self.p == 1 else "euclidean"

    def embed_features(self, features: ndarray) -> ndarray:
        """Return the points to search under `metric`."""
        if not self.expands_categories:
            return features
        widths = np.maximum((self.code_counts + 1) // 2, 1)
        starts = widths.cumsum() - widths
        points = np.zeros((len(features), widths.sum()))
        points[:, starts] = features
        for index in np.flatnonzero(self.code_counts):
            max_difference = self.max_differences[index]
            codes = np.rint(features[:, index] / (2 * max_difference)).astype(np.intp)
            offsets, sides = np.divmod(codes, 2)
            points[:, starts[index]] = 0
            points[np.arange(len(points)), starts[index] + offsets] = (sides - 0.5) * max_difference
        return points


def embed_values(encoder: TableEncoder, values: ndarray) -> ndarray:
    """Return the points to search for `values` (row_count, value_count)."""
    return SearchEmbedding.from_encoder(encoder).embed_features(encoder.transform(values))
