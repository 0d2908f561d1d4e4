"""The settings of the property tests. GPUPCA_EXAMPLES=1000 searches further, from a fresh seed."""

import os

from hypothesis import HealthCheck, settings

seeded = settings(
    max_examples=int(os.environ.get("GPUPCA_EXAMPLES", "20")),
    derandomize="GPUPCA_EXAMPLES" not in os.environ,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
