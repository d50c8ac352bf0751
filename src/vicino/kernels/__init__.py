"""Numba kernels for exact k-NN search. This is the only package that imports Numba.

A kernel takes NumPy arrays, alone or in named tuples, and writes its results to arrays that the
caller allocates. It releases the GIL and checks no index, so the documented shapes, padding
included, are requirements. Arrays are C-contiguous. Importing this package or `norms` does not
import Numba; importing any other module does.

A search has two stages. A search kernel prunes rows by a lower bound on their distance, and pushes
the others, with approximate distances, to each query's candidate buffer. Re-ranking then computes
the candidates' exact distances and sorts them.

- Distances: `norms`, `distance`, `cosine`.
- Top-k selection: `candidates`, `rerank`, `sort`.
- Filter-and-refine scan: `scan` (outer loops), `scan_tile` (micro-kernel), `scan_seed` (initial
  thresholds), `scan_queue` (refinement), `filters` (lower bounds), `codes`, `quantization`.
- IVF cell assignment and PCA projection: `reference_vectors`.
- Bounding-box tree: `tree_build`, `tree_search`.
- Sparse rows: `inverted_index`.
- Predictions for many values of k: `vote_all_k`.
- Shared: `scatter`, `transpose`, and `codegen`, in which the inner loops are written.

`points` holds the training rows and `queries` the query rows, each of shape (count, column_count)
and of any supported numeric dtype. A reduced distance is a distance before its root, such as the
squared Euclidean distance. A query's threshold is the distance beyond which rows are pruned.
"""
