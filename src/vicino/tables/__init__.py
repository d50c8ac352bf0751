"""k-NN estimators for data frames with mixed column types and missing values.

A table passes through three representations:

    table --`Column.convert_values`--> values --`TableEncoder`--> features
          --`SearchEmbedding`--> points, which a base estimator searches

`values` is a float64 matrix with NaN where missing. A column of the table becomes `width` value
columns: three for a location, none if it is ignored, and otherwise one.

- `estimators`, `neighbors`: the public classes, built on `supervised` and `base`.
- `schema`, `column_types`, `type_inference`, `conversion`: each column's type and its values.
- `inputs`, `training_set`, `raw_columns`: the checked arguments, and what a model keeps of them.
- `encoding`, `distances`, `metric_learning`: the distance, fixed or learned from the target.
- `tuning`, `validation`: the choice of k, and the score on held-out rows.
- `probabilities`, `domain`: smoothed probabilities, and queries outside the training data.
"""
