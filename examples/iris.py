"""Uniform and distance weights for k = 1 to 13, decision regions and neighbors. Saves iris.png."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_iris

from vicino import KNeighborsClassifierCV, plots

iris = load_iris()
X, y = iris.data, iris.target_names[iris.target]
figure, (score_ax, region_ax, neighbor_ax) = plt.subplots(
    1, 3, figsize=(11, 3.5), layout="constrained"
)

model = KNeighborsClassifierCV(range(1, 14), weights=["uniform", "distance"]).fit(X, y)
print(
    model.best_params_, "predicts the set", model.predict_set([[6.0, 2.7, 5.0, 1.6]], coverage=0.99)
)
model.plot(score_ax, score="accuracy").set_title("Leave-one-out, four features")

X_sepal = X[:, :2]
model = KNeighborsClassifierCV(range(1, 14)).fit(X_sepal, y)
plots.decision_regions(model, X_sepal, y, region_ax).set_title(
    f"Sepal features, k = {model.n_neighbors_}"
)
plots.neighbors(model, X_sepal, y, [6.24, 2.94], neighbor_ax).set_title("A query and its neighbors")
for ax in (region_ax, neighbor_ax):
    ax.set(xlabel=iris.feature_names[0], ylabel=iris.feature_names[1])
figure.savefig("iris.png", dpi=90)
