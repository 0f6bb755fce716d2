"""Times Treadle beside its peers. Run `python -m bench --help` in the checkout."""

import os

# An idle pool that spins takes cores from whoever is timed next. These are read when a library
# loads, and still let it spin across the calls of one batch.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "21")
os.environ.setdefault("GOMP_SPINCOUNT", "30000")
os.environ.setdefault("KMP_BLOCKTIME", "1")
