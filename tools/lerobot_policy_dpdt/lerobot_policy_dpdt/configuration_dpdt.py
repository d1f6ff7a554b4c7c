"""The flags under `--policy.`. The policy is served, since LeRobot and dpdt need unlike versions of torch."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import msgpack
from lerobot.configs.policies import PreTrainedConfig
from lerobot.configs.types import FeatureType, PolicyFeature
from websockets.sync.client import connect


@PreTrainedConfig.register_subclass("dpdt")
@dataclass
class DpdtConfig(PreTrainedConfig):
    address: str = "ws://127.0.0.1:8000"
    # A task's name or a sentence, in the place of LeRobot's own task. An empty one sends none.
    prompt: str | None = None
    # Zeros are put after the state up to the policy's width, for dimensions that its `ignored_dims` hides.
    pad_state: bool = False
    push_to_hub: bool = False
    # LeRobot reads its processors from here. They only apply `--rename_map`, since the server scales values itself.
    pretrained_path: Path | None = Path(__file__).parent
    # The server gives these, and LeRobot then puts the robot's joints in their order.
    action_feature_names: list[str] | None = None

    observation_delta_indices = action_delta_indices = reward_delta_indices = None

    def __post_init__(self) -> None:
        """LeRobot checks the actions against its robot or simulator before it makes the policy."""
        super().__post_init__()
        with self.connect() as connection:
            self.action_feature_names = names = msgpack.unpackb(connection.recv())["action_names"]
        self.output_features = {"action": PolicyFeature(FeatureType.ACTION, (len(names),))}

    def connect(self) -> Any:
        headers = {"Authorization": f"Api-Key {key}"} if (key := os.environ.get("DPDT_HOST_KEY")) else None
        try:
            return connect(self.address, proxy=None, additional_headers=headers, compression=None)
        except OSError as error:
            raise ConnectionError(f"nothing answers at {self.address}; start `dpdt host` first") from error

    def get_optimizer_preset(self) -> NoReturn:
        raise NotImplementedError("a dpdt policy is trained by `dpdt train`")

    def get_scheduler_preset(self) -> None:
        return None

    def validate_features(self) -> None:
        """The server checks each request."""
