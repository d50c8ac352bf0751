"""Each parameter is described once, and filled into the docstring of every class that takes it."""

import inspect
import textwrap
from collections.abc import Callable

DESCRIPTIONS = {
    "aggregate": """{"mean", "median", "linear"}
How targets combine. "linear" fits a ridge regression to each query's neighbors.""",
    "algorithm": """{"auto", "ball_tree", "kd_tree", "brute"}
Accepted for compatibility with scikit-learn, and unused: the engine is chosen from the data.""",
    "class_weight": """dict, "balanced" or None
Scales the votes for each class. "balanced" gives all classes the same total weight.
The rows of a class of weight 0 are never neighbors.""",
    "cv": """int, splitter, iterable of splits, or None
As in scikit-learn, but None is leave-one-out, or leaves out one group at a time.""",
    "device": """str
"cpu", or a GPU such as "cuda" or "cuda:1" for Euclidean and cosine. It never changes an answer.""",
    "leaf_size": """int
Accepted for compatibility with scikit-learn, and unused.""",
    "max_queries": """int or None
With more left-out rows than this, a random sample of them is scored.""",
    "metric": """str, callable or DistanceMetric
Any metric that scikit-learn's neighbors take, "precomputed" included.""",
    "metric_params": """dict or None
The metric's own parameters, such as column weights `w` for "minkowski".""",
    "mode": """{"distance", "connectivity"}
Whether the graph holds distances or ones.""",
    "n_jobs": """int or None
Threads. None takes all cores, but follows OMP_NUM_THREADS and holds back in joblib's workers.""",
    "n_neighbors": """int or "sqrt"
How many neighbors. "sqrt" is the odd number nearest the square root of the row count.""",
    "outlier_label": """label, list of labels, "most_frequent" or None
What to predict for a query with no neighbor. With None, such a query is an error.""",
    "p": """float
The power of the Minkowski metric, above 0: 1 is Manhattan and 2 is Euclidean.""",
    "radius": """float
Rows at or within this distance are neighbors.""",
    "random_state": """int, RandomState or None
Seeds every sample that is drawn.""",
    "ridge": """float
How strongly "linear" shrinks its slopes, relative to the neighbors' spread.""",
    "scoring": """str, callable or None
What to maximise: a scikit-learn scorer or its name.""",
    "temperature": """float
For "softmax" weights, which are exp(-distance / temperature).""",
    "ties": """{"share", "first"}
Rows tied at the k-th distance share the votes that are left, or the earliest take them.""",
    "verbose": """bool
Show a progress bar on long work.""",
    "vote_ties": """{"first", "nearest"}
A tied vote goes to the first of `classes_`, or to the tied class with the nearest member.""",
    "weights": """str or callable
"uniform", "distance", "inverse_square", "gaussian", "triangular", "epanechnikov", "rank",
"softmax", or a function from an array of distances to an array of weights.""",
}


def add_parameter_docs[T: type](**overrides: str) -> Callable[[T], T]:
    """Replace `{parameters}` in a class's docstring. `overrides` describes those that differ."""

    def fill_docstring(cls: T) -> T:
        lines = ["Parameters", "----------"]
        for name, parameter in inspect.signature(cls).parameters.items():
            type_description, text = (DESCRIPTIONS | overrides)[name].split("\n", 1)
            lines += [
                f"{name} : {type_description}, default={parameter.default!r}",
                textwrap.indent(text, "    "),
            ]
        cls.__doc__ = inspect.cleandoc(cls.__doc__ or "").replace("{parameters}", "\n".join(lines))
        return cls

    return fill_docstring
