"""Compare embeddings by the accuracy of a cosine k-NN classifier (a k-NN probe).

The embeddings here are projections of the digits. Any encoder's vectors can be used instead.
"""

from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.random_projection import GaussianRandomProjection

from vicino import KNeighborsClassifierCV

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
encoders = {
    "random, 8 dimensions": GaussianRandomProjection(8, random_state=0),
    "PCA, 8 dimensions": PCA(8),
    "PCA, 32 dimensions": PCA(32),
}
for name, encoder in encoders.items():
    probe = KNeighborsClassifierCV([1, 5, 10, 20, 100], metric="cosine", weights="softmax")
    probe.fit(encoder.fit_transform(X_train), y_train)
    accuracy = probe.score(encoder.transform(X_test), y_test)
    print(f"{name}: k = {probe.n_neighbors_}, test accuracy {accuracy:.3f}")
