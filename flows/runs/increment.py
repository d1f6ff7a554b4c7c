"""A run that does only what is new: it grows a store beside the deliveries, and begins from the live policy."""

from dataclasses import dataclass
from pathlib import Path

from data_prep.appending import append
from dpdt.config.base import spelled_plainly, validated
from dpdt.config.schema import ReadOptions
from dpdt.deploy.card import read_card
from dpdt.files import file_digest, json_digest
from dpdt.plugins import load_plugins, plugin_files
from flows.runs.overrides import Overrides, overridden
from flows.runs.promotion import Deliveries
from flows.runs.snapshot import Snapshot
from flows.runs.template import default_params

STORE = "data.zarr"


@dataclass(frozen=True)
class Increment:
    overrides: Overrides
    inputs: str
    # Whether the last delivery came of the same data, code and params.
    is_done: bool
    lines: list[str]


def increment(snapshot: Snapshot, overrides: Overrides, deliveries: Deliveries) -> Increment:
    params, store = overridden(snapshot.params, overrides), deliveries.root.resolve() / STORE
    load_plugins(plugin_files(Path(params["plugins"])))
    options = validated(ReadOptions, params["data"]["read"], "data.read.")
    cameras = [spelled_plainly(name) for name in params["vision"]["cameras"]]
    lines = append(Path(params["data"]["source"]), store, options, cameras=cameras, prune=True)
    inputs = json_digest([file_digest(store / "zarr.json"), snapshot.tree, overrides])
    # The store is read as it stands, with no options.
    plain = {f"data.read.{key}": value for key, value in default_params()["data"]["read"].items()}
    changes = {key: value for key, value in plain.items() if params["data"]["read"][key[10:]] != value}
    changes["data.source"] = str(store)
    if (live := deliveries.live) and "train.start" not in overrides:
        changes["train.start"] = str(live.resolve() / read_card(live).checkpoint)
    newest = deliveries.folders()[-1:]
    is_done = any(deliveries.has_decision(last) and read_card(last).inputs == inputs for last in newest)
    return Increment(overrides | changes, inputs, is_done, lines)
