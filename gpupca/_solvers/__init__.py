"""From a runner to a spectrum. Each solver makes its own passes, and none calls another."""
