"""Reduce embeddings from disk to disk, a block at a time, on whichever device there is.

The shards are synthetic, take 1 kB a row, and go in a temporary folder (TMPDIR chooses where).
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from gpupca import PCA, plot

WIDTH, TOPICS, SHARD_ROWS, COMPONENTS = 256, 6, 25_000, 16


def write_shards(folder, topics):
    """Write each row as its topic's centre plus noise, and return the files."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((TOPICS, WIDTH), dtype=np.float32) / 2
    paths = []
    for start in range(0, len(topics), SHARD_ROWS):
        rows = centres[topics[start : start + SHARD_ROWS]]
        paths.append(folder / f"shard_{len(paths)}.npy")
        np.save(paths[-1], rows + rng.standard_normal(rows.shape, dtype=np.float32))
    return paths


def main(folder, rows):
    topics = np.random.default_rng(1).integers(TOPICS, size=rows)
    shards = [np.load(path, mmap_mode="r") for path in write_shards(folder, topics)]
    megabytes = sum(shard.nbytes for shard in shards) / 1e6
    print(f"{rows:,} rows of {WIDTH} in {len(shards)} shards, {megabytes:,.0f} MB")

    start = time.perf_counter()
    pca = PCA(COMPONENTS).fit(shards)
    print(f"Fitted on {pca.device_} by {pca.solver_} in {time.perf_counter() - start:.2f} s")
    # Six centres span five dimensions. The rest is noise, of variance 1.
    print(f"{np.sum(pca.explained_variance_ > 2)} components stand above the noise")

    scores = open_memmap(folder / "scores.npy", "w+", np.float32, (rows, COMPONENTS))
    pca.transform(shards, out=scores)
    scores.flush()
    print(f"Wrote scores of shape {scores.shape}")
    print(f"Variance of PC1: {pca.explained_variance_[0]:.2f} in the model, ", end="")
    print(f"{scores[:, 0].var(ddof=1, dtype=float):.2f} in the file")

    # The scores that a plot draws are held in memory, so it takes at most a million rows.
    sample = shards[: 1_000_000 // SHARD_ROWS]
    plot.scores(pca, sample, topics[: sum(map(len, sample))]).figure.savefig("embeddings.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="?", default=100_000, help="default: %(default)s")
    # Windows cannot delete a file while a memory map of it is alive.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        main(Path(folder), parser.parse_args().rows)
