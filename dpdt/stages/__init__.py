"""The entry points that DVC runs: a plan in, files out."""

import atexit
import gc

# Python's last collection would walk all of torch's objects, which adds up to a second to each stage.
atexit.register(gc.freeze)
