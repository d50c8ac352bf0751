"""The scikit-learn estimators. Each is input validation, a neighbor source and a predictor.

    NeighborsBase (base): fit, partial_fit, the index
    ├── KNeighborsMixin, RadiusNeighborsMixin (mixins): kneighbors, radius_neighbors
    ├── SupervisedBase (supervised): targets, the vote, explain
    │   ├── BaseNeighborsClassifier (classification)
    │   └── BaseNeighborsRegressor (regression)
    └── NearestNeighbors and the graph transformers (unsupervised)

A public class joins a mixin to a task. `parameters` and `docstrings` define each parameter once.
"""
