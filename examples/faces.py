"""Eigenfaces: the components of 100 small portraits, and the portraits rebuilt from a few."""

import matplotlib.pyplot as plt
from skimage.data import lfw_subset

from gpupca import PCA, plot

faces = lfw_subset()[:100]  # The other 100 pictures are not faces.
shape = faces.shape[1:]
X = faces.reshape(len(faces), -1)

plot.images(PCA(15).fit(X), shape).savefig("eigenfaces.png")

columns = {"Original": X}
for k in (5, 15, 30, 60):
    pca = PCA(k).fit(X)
    scores = pca.transform(X)
    # Rebuilding takes the components and the mean as well as the scores.
    ratio = X.size / (scores.size + pca.components_.size + pca.mean_.size)
    kept = pca.explained_variance_ratio_.sum()
    print(f"{k} components: {kept:.1%} of the variance, {ratio:.1f} times smaller")
    columns[f"k = {k}\n{ratio:.1f}× smaller"] = pca.inverse_transform(scores)

figure, panels = plt.subplots(4, len(columns), figsize=(7.5, 6.4), layout="constrained")
for stack, (title, rows) in zip(panels.T, columns.items(), strict=True):
    stack[0].set_title(title, fontsize=10)
    for ax, row in zip(stack, rows, strict=False):
        ax.imshow(row.reshape(shape), cmap="gray", vmin=0, vmax=1)
        ax.set_axis_off()
figure.savefig("faces_rebuilt.png")
