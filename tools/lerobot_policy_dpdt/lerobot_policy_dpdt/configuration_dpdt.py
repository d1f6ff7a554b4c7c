"""The flags under `--policy.`. The policy is served, since LeRobot and dpdt need unlike versions of torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from lerobot.configs.policies import PreTrainedConfig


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

    def get_optimizer_preset(self) -> NoReturn:
        raise NotImplementedError("a dpdt policy is trained by `dpdt train`")

    def get_scheduler_preset(self) -> None:
        return None

    def validate_features(self) -> None:
        """The server checks each request."""
