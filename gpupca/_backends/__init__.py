"""Where arithmetic runs: the portable back end, and its tuned CPU and CUDA subclasses."""
