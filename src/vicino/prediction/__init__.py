"""Turn neighbors into predictions. Nothing here knows how the neighbors were found.

    Neighbors --(targets: labels and sample weights)--> --(weights: kernel and ties)-->
    WeightedNeighbors --(voting or aggregation)--> classes, probabilities or numbers

`predictor.Predictor` holds the targets and the vote's parameters, and runs these steps for the
estimators, cross-validation and Dask alike. `explanation` lists the weights as a data frame.
"""
