"""Accuracy for k = 1 to 19, on raw and on standardized features. Saves breast_cancer.png."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from vicino import KNeighborsClassifierCV

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
for ax, (name, scaler) in zip(
    axes, {"raw": None, "standardized": StandardScaler()}.items(), strict=True
):
    knn = KNeighborsClassifierCV(range(1, 20), scoring="accuracy")
    model = make_pipeline(scaler, knn).fit(X_train, y_train)
    print(f"{name}: {knn.best_params_}, test accuracy {model.score(X_test, y_test):.3f}")
    knn.plot(ax).set_title(f"Breast cancer, {name} features")
figure.savefig("breast_cancer.png", dpi=90)
