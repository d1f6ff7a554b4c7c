"""Makes one digest of the stages' cache keys, which tells without a run whether DVC would have anything to do."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dpdt.files import json_digest, read_json
from dpdt.stages.key import Key
from dpdt.stages.layout import ASKED_DEVICE, PLANS


def _digest(keys: Mapping[str, Key]) -> str:
    """Returns a digest of the keys without the device and library builds, since another host may have done the work.

    The report's settings are left out too, since they hold all params, the device included. Callers add the params.
    """
    plain = {
        name: key.model_dump(mode="json", exclude={"hardware", *(("settings", "entries") if name == "report" else ())})
        | {"versions": {library: version(library) for library in key.versions}}
        for name, key in keys.items()
    }
    return json_digest(plain)


def keys_of_run(folder: Path) -> str:
    plans = (path for path in (folder / PLANS).glob("*.json") if path.name != ASKED_DEVICE.name)
    return _digest({path.stem: Key(**read_json(path)) for path in plans})


def keys_of_params(params: dict[str, Any]) -> str:
    """Returns the digest that `keys_of_run` would give if these params were run now."""
    from dpdt.experiment.params import checked_params
    from dpdt.stages.plan import stage_keys

    return _digest(stage_keys(checked_params(params | {"device": "cpu", "precision": "fp32"})))
