"""Stores an adapted policy as only the tensors in which it differs from the trained policy."""

import torch
from torch import Tensor

from dpdt.policy.conditioning import Conditioning
from dpdt.policy.follower import Follower
from dpdt.policy.policy import Policy

ADAPTED = "adapted.tensors."


def changes(trained: Policy, adapted: Policy) -> dict[str, Tensor]:
    before = trained.state_dict()
    return {
        name: value
        for name, value in adapted.state_dict().items()
        if name not in before or not (value.data_ptr() == before[name].data_ptr() or value.equal(before[name]))
    }


def with_changes(trained: Policy, changed: dict[str, Tensor], aim: float | None) -> tuple[Policy, Conditioning, Tensor]:
    """Returns the policy, conditioning and target return to act with. It reuses `trained` if no layer changed."""
    changed = {name: value.to(trained.device) for name, value in changed.items()}
    own = {name.removeprefix(ADAPTED): changed.pop(name) for name in list(changed) if name.startswith(ADAPTED)}
    policy = trained
    if changed:
        policy = trained.fork()
        policy.load_state_dict(changed, strict=False, assign=True)
    target = policy.scaling.target_return if aim is None else policy.scaling.task_targets.new_tensor(aim)
    return policy, Conditioning(**own) if own else policy.conditioner.shared(), target


@torch.no_grad()
def nearest_tasks(adapted: Policy, count: int = 3) -> list[str]:
    """Returns the training tasks whose conditioning is nearest the adapted one. Keyframes have no such distance."""
    if not adapted.conditioner.per_task or isinstance(adapted.backbone, Follower):
        return []
    own, theirs = adapted.conditioning().tensors(), adapted.conditioning(range(len(adapted.tasks))).tensors()
    distances = torch.stack([(theirs[name] - own[name]).square().flatten(1).sum(1) for name in theirs]).sum(0)
    return [adapted.tasks[index] for index in distances.argsort(stable=True)[:count].tolist()]
