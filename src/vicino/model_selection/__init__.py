"""Choose k, the vote and the metric by cross-validation, from one search per metric and fold.

`estimators` runs the loop. `splits` and `duplicates` decide which rows are held out together, and
`grid` lists the candidates. `scoring` scores them all from the predictions of `predict_all_k`, or
for an arbitrary scorer from `cached_neighbors`. `conformal` calibrates sets and intervals on the
same held-out rows.
"""
