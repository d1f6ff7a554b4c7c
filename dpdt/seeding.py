"""Derives each random stream from a name for its purpose, so that no result depends on what ran before it."""

import hashlib

import numpy as np


def seed_for(*purpose: str | int) -> int:
    return int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:8]) >> 1


def generator_for(*purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(seed_for(*purpose))
