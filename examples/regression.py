"""90% prediction intervals for a curve with heteroscedastic noise. Saves regression.png."""

import matplotlib.pyplot as plt
import numpy as np

from vicino import KNeighborsRegressorCV

rng = np.random.default_rng(0)
x = rng.uniform(0, 10, 3000)
y = np.sin(x) + rng.normal(0, 0.05 + x / 15)
X, train, test = x[:, None], slice(600), slice(600, None)

model = KNeighborsRegressorCV().fit(X[train], y[train])
low, high = model.predict_interval(X[test], coverage=0.9).T
print(f"{model.best_params_}, test R2 {model.score(X[test], y[test]):.3f}")
print(f"Test coverage of the intervals: {np.mean((low <= y[test]) & (y[test] <= high)):.1%}")

figure, (score_ax, prediction_ax) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
model.plot(score_ax).set_title("Leave-one-out")
x_grid = np.linspace(0, 10, 300)
prediction_ax.fill_between(
    x_grid, *model.predict_interval(x_grid[:, None]).T, alpha=0.25, linewidth=0
)
prediction_ax.plot(x[train], y[train], ".", color="gray", markersize=2)
prediction_ax.plot(x_grid, model.predict(x_grid[:, None]))
prediction_ax.set(title="Predictions and 90% intervals", xlabel="x", ylabel="y")
figure.savefig("regression.png", dpi=90)
