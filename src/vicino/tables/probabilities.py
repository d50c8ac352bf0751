"""Class probabilities: the vote, shrunk toward the class frequencies so that none is 0."""

import numpy as np
from numpy import ndarray
from scipy.optimize import minimize_scalar

PREDICTED_CLASS_MARGIN = 1e-9  # relative; keeps the predicted class the only most probable one


def fit_smoothing(true_class_votes: ndarray, true_class_priors: ndarray) -> float:
    """Return the weight of the prior that minimizes the log loss of held-out rows."""

    def compute_log_loss(smoothing: float) -> float:
        return -np.log((1 - smoothing) * true_class_votes + smoothing * true_class_priors).sum()

    # Even if no true class has a vote of 0 among n rows, its probability may be about 1 / n.
    bounds = (1 / (len(true_class_votes) + 2), 1)
    return float(minimize_scalar(compute_log_loss, bounds=bounds, method="bounded").x)


def smooth_votes(
    votes: ndarray, predicted_codes: ndarray, prior: ndarray, smoothing: float
) -> ndarray:
    """Mix `votes` (row_count, class_count) with `prior`, capped at the predicted class's result."""
    probabilities = (1 - smoothing) * votes + smoothing * prior
    predicted_entries = np.arange(len(votes)), predicted_codes
    predicted_probabilities = probabilities[predicted_entries]
    probabilities = np.minimum(
        probabilities, predicted_probabilities[:, None] * (1 - PREDICTED_CLASS_MARGIN)
    )
    probabilities[predicted_entries] = predicted_probabilities
    return probabilities / probabilities.sum(axis=1, keepdims=True)
