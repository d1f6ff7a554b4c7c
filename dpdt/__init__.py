"""dpdt implements the Decomposed Prompt Decision Transformer. Only the names in `__all__` are public."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

__version__ = "0.4.0"

# Loaded on first use, so that `import dpdt` does not wait for torch.
_HOMES = {
    "train": "dpdt.api.training",
    "load": "dpdt.api.agent",
    "Agent": "dpdt.api.agent",
    "DpdtError": "dpdt.errors",
    "Episode": "dpdt.data.episodes",
    "read_store": "dpdt.data.reading",
    "write_store": "dpdt.data.store",
    "Settings": "dpdt.config.base",
    "Method": "dpdt.methods.recipe",
    "Setup": "dpdt.methods.recipe",
    "register_method": "dpdt.methods",
    "Phase": "dpdt.training.phase",
    "Objective": "dpdt.training.phase",
    "Helper": "dpdt.policy.parts",
    "Head": "dpdt.policy.heads.base",
    "register_head": "dpdt.policy.heads",
    "Column": "dpdt.data.columns",
    "register_column": "dpdt.data.columns",
    "Policy": "dpdt.policy.policy",
    "Conditioner": "dpdt.policy.conditioning",
    "Conditioning": "dpdt.policy.conditioning",
    "Adaptation": "dpdt.adaptation.base",
    "AdaptationSettings": "dpdt.adaptation.base",
    "Occasion": "dpdt.adaptation.base",
    "States": "dpdt.adaptation.evidence",
    "Demonstrations": "dpdt.adaptation.evidence",
    "Trials": "dpdt.adaptation.evidence",
    "register_adaptation": "dpdt.adaptation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dpdt' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


# A bare GPU host trains without Gymnasium.
if find_spec("gymnasium"):
    import gymnasium

    for _name in ("CheetahVel", "CheetahDir", "CheetahMass", "AntDir"):
        gymnasium.register(f"dpdt/{_name}-v0", entry_point=f"dpdt.envs.locomotion:{_name}", max_episode_steps=200)
    gymnasium.register("dpdt/PayloadArm-v0", entry_point="dpdt.envs.payload:PayloadArm", max_episode_steps=60)
