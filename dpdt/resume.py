"""Saves the progress of long work, so that an interruption loses little."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dpdt.files import atomic

SECONDS_BETWEEN_SAVES = 20


class Saves:
    """Saves and loads the state for resuming, in one private file. With no path, nothing is saved."""

    def __init__(self, path: Path | None, interval: float = SECONDS_BETWEEN_SAVES) -> None:
        self.path = path
        self.interval = interval
        self._saved_at = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        import torch

        if self.path is None or not self.path.exists():
            return None
        return torch.load(self.path, map_location="cpu", weights_only=True)

    def save(self, state: dict[str, Any]) -> None:
        import torch

        if self.path is not None:
            # Through a Python file, a full disk is an OSError and not a crash in torch's own writer.
            with atomic(self.path) as draft, draft.open("wb") as file:
                torch.save(state, file)
        self._saved_at = time.monotonic()

    def save_when_due(self, state: Callable[[], dict[str, Any]]) -> None:
        if self.path is not None and time.monotonic() - self._saved_at >= self.interval:
            self.save(state())
