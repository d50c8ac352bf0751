"""Exact nearest-neighbor search. It takes rows and returns `Neighbors`, and sees no targets.

    index         owns the training rows, and splits them into segments
    out_of_core   the segment for a memory map that is too large to index at once
    segment       searches a contiguous range of rows with one engine
    rerank        gives exact distances to the candidates that need them
    planner/      chooses a segment's engine by estimated cost
    engines/      generate candidates, pruning rows only by proven lower bounds
    cost_model    the estimated cost of each operation
    metrics/      reduce each metric to a norm, and define the exact distances

A module imports only those below it in this list.
"""
