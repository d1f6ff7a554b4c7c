"""Holds the entry points that DVC runs. Each reads its plan and writes files."""

import atexit
import gc
import os

# The garbage collection at exit would walk all of torch's objects, which adds as much as a second to each stage.
atexit.register(gc.freeze)
# And the usual threshold would walk them again and again while they are imported.
gc.set_threshold(50_000)
# An idle OpenMP thread spins for milliseconds, on a core that its partner needs when the machine is busy.
# These are read when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")
