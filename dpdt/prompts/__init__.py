"""Conditioners. Importing one makes it known to checkpoints, and keeps its name from a plugin's class."""

from dpdt.model.conditioning import Conditioner
from dpdt.prompts.decomposed import DecomposedPrompt
from dpdt.prompts.hypernetwork import Hypernetwork
from dpdt.prompts.soft import TaskPrompts
from dpdt.prompts.trajectory import TrajectoryPrompt

__all__ = ["Conditioner", "DecomposedPrompt", "Hypernetwork", "TaskPrompts", "TrajectoryPrompt"]
