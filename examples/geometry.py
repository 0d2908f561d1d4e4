"""PCA in two dimensions: find the axes of a cloud, rotate onto them, and drop the shorter."""

import matplotlib.pyplot as plt
import numpy as np

from gpupca import PCA


def draw_arrows(ax, origin, arrows):
    for (dx, dy), color in zip(arrows, ("C1", "C3"), strict=True):
        ax.quiver(*origin, dx, dy, color=color, angles="xy", scale_units="xy", scale=1)


covariance = np.array([[3.0, 2.0], [2.0, 4.0]])
X = np.random.default_rng(0).multivariate_normal([2, 1], covariance, 300, method="cholesky")

pca, line = PCA().fit(X), PCA(1).fit(X)
rotated = pca.transform(X)
projected = line.inverse_transform(line.transform(X))
print(f"Correlation before rotating: {np.corrcoef(X.T)[0, 1]:.3f}")
print(f"Correlation after rotating: {abs(np.corrcoef(rotated.T)[0, 1]):.3f}")
print(f"Projecting keeps {line.explained_variance_ratio_[0]:.1%} of the variance")

figure, panels = plt.subplots(1, 3, figsize=(11, 4), sharex=True, sharey=True, layout="constrained")
titles = ("Axes, two standard deviations long", "Rotated", "Projected on the first axis")
for ax, points, title in zip(panels, (X, rotated, projected), titles, strict=True):
    ax.scatter(*points.T, s=8, alpha=0.6)
    ax.set(title=title, aspect="equal")
draw_arrows(panels[0], pca.mean_, 2 * pca.loadings_.T)
draw_arrows(panels[1], (0, 0), 2 * np.diag(np.sqrt(pca.explained_variance_)))
panels[2].plot(*np.stack([X, projected]).transpose(2, 0, 1), color="0.8", lw=0.5, zorder=0)
figure.savefig("geometry.png")

# The components are the eigenvectors of the covariance, and their variances its eigenvalues.
exact = PCA().fit_covariance(covariance, n_samples=len(X))
figure, ax = plt.subplots(figsize=(5, 5), layout="constrained")
arrows = exact.explained_variance_[:, None] * exact.components_
draw_arrows(ax, (0, 0), arrows)
for value, vector, tip in zip(exact.explained_variance_, exact.components_, arrows, strict=True):
    print(f"Eigenvalue {value:.3f}, eigenvector {vector.round(3)}")
    ax.annotate(f"λ = {value:.3f}", tip, (5, 0), textcoords="offset points")
ax.set(title="Eigenvectors of [[3, 2], [2, 4]]", xlim=(-1.5, 5), ylim=(-1.5, 5), aspect="equal")
ax.grid(alpha=0.3)
figure.savefig("eigenvectors.png")

# The default divides by n - 1, as scikit-learn does. Many textbooks divide by n.
centred = X - X.mean(axis=0)
print("Eigenvalues of X'X/n:", np.linalg.eigvalsh(centred.T @ centred / len(X))[::-1].round(6))
print("Variances with ddof=0:", PCA(ddof=0).fit(X).explained_variance_.round(6))
