"""Sets size limits far above real use. Input past a limit is refused before anything is allocated."""

from dpdt.errors import DpdtError

FILE_BYTES = 256 * 2**30
ARRAY_BYTES = 64 * 2**30
EPISODE_BYTES = 512 * 2**20
# Beyond `EXPANSION_FREE_BYTES`, a file's arrays may decompress to at most this many times the file's size.
EXPANSION = 200
EXPANSION_FREE_BYTES = 64 * 2**20
IMAGE_PIXELS = 50_000_000
DIMENSIONS = 10_000
TASKS = 10_000
# Limits on a model. `SIZE` bounds prompt tokens, window steps, blocks and rank; `WIDTH` bounds a layer's width.
SIZE = 4096
WIDTH = 16_384
YAML_BYTES = 2**20
YAML_DEPTH = 20
YAML_NODES = 100_000
SWEEP_CELLS = 10_000


def check_limit(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise DpdtError(f"{what} is {size:,}, over the limit of {limit:,}")
