"""Metrics, each reduced to a norm that the engines can search.

registry   the `Metric` record of each metric name
angular    the embeddings for cosine, correlation and haversine distances
space      the embedded rows and their norm, which an engine searches
exact      the reference definitions of distances between paired rows
"""
