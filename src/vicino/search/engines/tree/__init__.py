"""A bounding-box tree with SIMD-wide nodes, for rows of low intrinsic dimension.

engine      packs the leaves, builds the inner nodes, and searches
partition   orders the rows by recursive splits, as a k-d tree does
"""
