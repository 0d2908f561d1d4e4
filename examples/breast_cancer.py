"""Thirty measurements of 569 tumours: how many components are enough, and what they hold."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from gpupca import PCA, plot

data = load_breast_cancer(as_frame=True)
X, diagnosis = data.data, data.target_names[data.target]

# Areas run to thousands and smoothness to 0.2, so unstandardized the areas would decide everything.
pca = PCA(standardize=True).fit(X)
enough = PCA(0.95, standardize=True).fit(X)
print(f"{enough.n_components_} components hold 95% of the variance")
print(f"The first two hold {pca.explained_variance_ratio_[:2].sum():.1%}")

figure, (left, right) = plt.subplots(
    1, 2, figsize=(11, 4.2), width_ratios=(2, 3), layout="constrained"
)
plot.scree(pca, threshold=0.95, ax=left)
plot.biplot(pca, X, diagnosis, max_features=15, ax=right)
figure.savefig("breast_cancer.png", dpi=100)
plot.scores(pca, X, diagnosis).figure.savefig("breast_cancer_scores.png")
plot.components(enough).figure.savefig("breast_cancer_components.png")

# Inside a pipeline, each fold's PCA sees only that fold's training rows.
for k in (30, enough.n_components_, 2):
    pipeline = make_pipeline(PCA(k, standardize=True), KNeighborsClassifier())
    accuracy = cross_val_score(pipeline, X, diagnosis).mean()
    print(f"Nearest neighbours on {k} components: {accuracy:.1%} correct")

figure, panels = plt.subplots(1, 3, figsize=(10, 3.5), sharey=True, layout="constrained")
column = X.columns.get_loc("mean texture")
for ax, k in zip(panels, (30, 15, 3), strict=True):
    model = PCA(k, standardize=True).fit(X)
    rebuilt = model.inverse_transform(model.transform(X))
    # Each standardized column has variance 1, so the total is the number of columns.
    lost = np.mean(model.reconstruction_error(X)) / X.shape[1]
    print(f"Rebuilt from {k} components: {lost:.1%} of the variance lost")
    ax.scatter(X.iloc[:, column], rebuilt[:, column], s=8)
    ax.set(title=f"{k} components", xlabel="Mean texture, measured")
panels[0].set_ylabel("Mean texture, rebuilt")
figure.savefig("breast_cancer_rebuilt.png")
