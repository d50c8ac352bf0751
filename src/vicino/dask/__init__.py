"""The estimators for data that is spread over a Dask cluster, with the same results.

`fit` indexes each partition on a worker (`shard`), and the client keeps a handle (`index`). A
search sends each block of queries to every shard, and merges their `messages`. A single-machine
estimator then votes on the merged neighbors (`candidate_source`). `partitions` and `row_order` keep
X, y and the weights aligned. `broadcast` is the reverse: one small model for many partitions.
"""

from importlib.util import find_spec

if find_spec("dask") is None:
    raise ModuleNotFoundError(
        "vicino.dask needs Dask: install the extra vicino[dask].", name="dask"
    )

from vicino.dask.broadcast import predict_partitions
from vicino.dask.estimators import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from vicino.dask.tuning import KNeighborsClassifierCV, KNeighborsRegressorCV

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "NearestNeighbors",
    "predict_partitions",
]
