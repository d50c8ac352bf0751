"""Encode a table's values as the feature matrix that the engines search.

- `table_encoder`: the fitted distance, as one lookup table for each value column.
- `column_encoders`: the lookup tables of one column (discrete, linear or robust), and their
  assembly into a `TableEncoder`.
- `search_embedding`: the equivalent points and metric that are fastest to search.
"""
