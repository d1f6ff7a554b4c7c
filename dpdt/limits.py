"""Sizes far above real use. Input past one is refused before anything is allocated."""

from dpdt.errors import DpdtError

FILE_BYTES = 256 * 2**30
ARRAY_BYTES = 64 * 2**30
DIMENSIONS = 10_000
TASKS = 10_000
YAML_BYTES = 2**20
YAML_DEPTH = 20
YAML_NODES = 100_000
SWEEP_CELLS = 10_000


def check_limit(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise DpdtError(f"{what} is {size:,}, over the limit of {limit:,}")
