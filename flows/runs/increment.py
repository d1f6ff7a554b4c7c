"""Prepares an incremental run, which adds new data to a store beside the deliveries and starts from the live policy."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from data_prep.appending import append
from data_prep.text import with_keys
from dpdt.config.base import validated
from dpdt.config.schema import DataParams, Params
from dpdt.data.recording import logs_in, told_outcome
from dpdt.deploy.card import read_card
from dpdt.errors import DpdtError
from dpdt.files import file_digest, json_digest
from dpdt.plugins import load_plugins, plugin_files
from flows.runs.keys import keys_of_params
from flows.runs.overrides import Overrides, overridden, source_paths
from flows.runs.promotion import Deliveries
from flows.runs.snapshot import Snapshot
from flows.runs.template import default_params

STORE = "data.zarr"


@dataclass(frozen=True)
class Increment:
    overrides: Overrides
    inputs: str
    # Whether the last delivery came of the same inputs.
    is_done: bool
    lines: list[str]


def _is_delivered(deliveries: Deliveries, inputs: str) -> bool:
    with suppress(DpdtError):
        last = deliveries.named(None)
        return read_card(last).inputs == inputs and deliveries.has_decision(last) and not deliveries.damage(last)
    return False


def increment(snapshot: Snapshot, overrides: Overrides, deliveries: Deliveries) -> Increment:
    params, store = overridden(snapshot.params, overrides), deliveries.root.resolve() / STORE
    load_plugins(plugin_files(Path(params["plugins"])))
    cameras = validated(Params, {key: params[key] for key in ("suite", "vision")}, "").cameras
    data = validated(DataParams, params["data"], "data.")
    sources, weights = list(map(Path, source_paths(params))), [1, *(each.weight for each in data.more.values())]
    try:
        lines = list(map(with_keys, append(sources, store, data.read, cameras=cameras, prune=True, weights=weights)))
    except DpdtError as error:
        raise DpdtError(with_keys(str(error))) from error
    # The store is read as it stands, with no options.
    plain = default_params()["data"]["read"]
    changes = {f"data.read.{key}": value for key, value in plain.items() if params["data"]["read"][key] != value}
    changes |= {"data.source": str(store)} | ({"data.more": {}} if data.more else {})
    # The digest leaves out the live policy, or each promotion would call for another run.
    keys = keys_of_params(overridden(params, changes | {"train.start": overrides.get("train.start")}))
    rollouts = [(path.name, path.stat().st_size, told_outcome(path)) for path in logs_in(Path(data.rollouts))]
    inputs = json_digest([keys, file_digest(store / "zarr.json"), rollouts, snapshot.pipeline, repr(params)])
    with deliveries.lock:
        deliveries.catch_up()
    if (live := deliveries.live) and "train.start" not in overrides:
        if damage := deliveries.damage(live):
            lines.append(f"This run starts cold, since the live policy does not load: {damage}")
        else:
            changes["train.start"] = str(live.resolve() / read_card(live).checkpoint)
    return Increment(overrides | changes, inputs, _is_delivered(deliveries, inputs), lines)
