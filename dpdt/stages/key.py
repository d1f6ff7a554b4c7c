"""Defines a plan file: a stage's settings, and all else that its result depends on. DVC hashes it as the cache key."""

from importlib.metadata import version
from typing import Any

from pydantic import Field

from dpdt.config.base import Settings
from dpdt.experiment.plans import Device


class Key(Settings):
    # None where the stage has nothing to do.
    settings: dict[str, Any] | None
    # Digests of our source files, and of the user's.
    code: dict[str, str]
    user_code: dict[str, str] = Field(default_factory=dict)
    # The plugin files to import first.
    plugins: tuple[str, ...] = ()
    # Which object stands behind each method, adaptation and head that the stage uses.
    entries: dict[str, str] = Field(default_factory=dict)
    backbone: str | None = None
    versions: dict[str, str] = Field(default_factory=dict)
    # The device and precision that `auto` resolved to, for a stage that runs the model.
    hardware: Device | None = None

    def on_this_machine(self, asked: Device) -> "Key":
        here: dict[str, Any] = {"versions": {name: version(name) for name in self.versions}}
        if self.hardware:
            from dpdt.policy.hardware import choose_hardware

            found = choose_hardware(asked.device, asked.precision)
            here["hardware"] = Device(device=found.device, precision=found.precision)
        return self.model_copy(update=here)
