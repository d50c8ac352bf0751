"""One module for each family of estimators, with the same two functions.

`serialize_model(model)` returns a record: a dict of values that `json_codec` can encode.
`deserialize_model(cls, record)` validates a record of the current version and returns the model.
A table record holds a CV record, which holds an estimator record.
"""
