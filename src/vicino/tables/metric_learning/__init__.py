"""Learn the mixed distance from the target, in the manner of neighborhood components analysis.

- `feature_weights`: the entry point, which samples rows and optimizes one weight for each feature.
- `derived_features`: supervised and whitened features, which combine columns or levels.
- `objective`: the loss of a softmax vote among each query's neighbors, and its gradient.
- `neighbor_search`: the search that finds those neighbors.
"""
