"""LeRobot's ACT or Diffusion Policy on PushT from pixels. It runs in LeRobot's own environment, which has no dpdt.

Their published sizes would take a few hundred steps in the time given, so both are narrower and learn faster. Both
start from the ResNet-18 that we do.
"""

import json
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.act.modeling_act import ACTConfig, ACTPolicy
from lerobot.policies.diffusion.modeling_diffusion import DiffusionConfig, DiffusionPolicy
from safetensors.torch import load_file

STATE, IMAGE, BATCH, HORIZON = "observation.state", "observation.image", 16, 300
MEAN, SPREAD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
# Places lie within 0 and twice this.
MIDDLE = 256


def built(name: str, weights: str) -> tuple[torch.nn.Module, torch.nn.Module]:
    """The policy, and its ResNet."""
    shared = {
        "input_features": {
            STATE: PolicyFeature(FeatureType.STATE, (2,)),
            IMAGE: PolicyFeature(FeatureType.VISUAL, (3, 96, 96)),
        },
        "output_features": {"action": PolicyFeature(FeatureType.ACTION, (2,))},
        "pretrained_backbone_weights": None,
        "device": "cpu",
    }
    tensors = {key: value for key, value in load_file(weights).items() if not key.startswith("fc.")}
    if name == "act":
        sizes = {"dim_model": 128, "dim_feedforward": 512, "n_encoder_layers": 2, "n_vae_encoder_layers": 1}
        policy = ACTPolicy(ACTConfig(**shared, **sizes, chunk_size=16, n_action_steps=8))
        resnet = policy.model.backbone
    else:
        sampling = {"noise_scheduler_type": "DDIM", "num_inference_steps": 10}
        config = DiffusionConfig(**shared, **sampling, down_dims=(32, 64), crop_shape=(84, 84), use_group_norm=False)
        policy = DiffusionPolicy(config)
        resnet = policy.diffusion.rgb_encoder.backbone
        places = {"conv1": "0", "bn1": "1", "layer1": "4", "layer2": "5", "layer3": "6", "layer4": "7"}
        tensors = {f"{places[key.partition('.')[0]]}.{key.partition('.')[2]}": value for key, value in tensors.items()}
    resnet.load_state_dict(tensors)
    return policy, resnet


def observed(states: np.ndarray, images: np.ndarray) -> dict[str, torch.Tensor]:
    pixels = torch.from_numpy(images).movedim(-1, -3) / 255
    return {STATE: torch.from_numpy(states).float() / MIDDLE - 1, IMAGE: (pixels - MEAN) / SPREAD}


def train(policy: torch.nn.Module, resnet: torch.nn.Module, data: dict[str, np.ndarray], seconds: float) -> None:
    config, ends, random = policy.config, data["ends"], np.random.default_rng(torch.initial_seed())
    starts, pretrained = np.r_[0, ends[:-1]], set(resnet.parameters())
    groups = [each for each in policy.parameters() if each not in pretrained], list(resnet.parameters())
    optimiser, began = torch.optim.AdamW([{"params": each} for each in groups], fused=True), time.process_time()
    while (share := (time.process_time() - began) / seconds) < 1:
        for group, rate in zip(optimiser.param_groups, (0.001, 0.0001), strict=True):
            group["lr"] = rate * min(20 * share, 1 - share)
        rows = random.integers(ends[-1], size=(BATCH, 1))
        episodes = np.searchsorted(ends, rows, side="right")
        first, last, planned = starts[episodes], ends[episodes] - 1, rows + config.action_delta_indices
        seen = (rows + steps).clip(first, last) if (steps := config.observation_delta_indices) else rows[:, 0]
        batch = observed(data["states"][seen], data["images"][seen])
        batch["action"] = torch.from_numpy(data["actions"][planned.clip(first, last)]) / MIDDLE - 1
        batch["action_is_pad"] = torch.from_numpy((planned < first) | (planned > last))
        optimiser.zero_grad()
        policy(batch)[0].backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 10)
        optimiser.step()


def play(policy: torch.nn.Module, starts: list[int]) -> list[dict]:
    envs = [gymnasium.make("gym_pusht:gym_pusht/PushT-v0", obs_type="pixels_agent_pos") for _ in starts]
    seen = [env.reset(seed=start)[0] for env, start in zip(envs, starts, strict=True)]
    rows = [{"episode": number, "return": 0.0, "success": 0.0} for number in range(len(starts))]
    policy.eval().reset()
    for _ in range(HORIZON):
        batch = observed(*(np.stack([each[key] for each in seen]) for key in ("agent_pos", "pixels")))
        for row, env, action in zip(rows, envs, (policy.select_action(batch).numpy() + 1) * MIDDLE, strict=True):
            if not row["success"]:
                seen[row["episode"]], reward, is_done, *_ = env.step(action.clip(0, 2 * MIDDLE))
                row |= {"return": max(row["return"], float(reward)), "success": float(is_done)}
    return rows


def main(name: str, given: str, weights: str, seconds: str, seed: str, scores: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(int(seed))
    (policy, resnet), data = built(name, weights), dict(np.load(given))
    train(policy, resnet, data, float(seconds))
    Path(scores).write_text(json.dumps(play(policy, data["starts"].tolist())))


if __name__ == "__main__":
    main(*sys.argv[1:])
