"""Conditioners. Importing one makes it known to checkpoints."""

from dpdt.prompts.decomposed import DecomposedPrompt
from dpdt.prompts.hypernetwork import Hypernetwork
from dpdt.prompts.soft import TaskPrompts
from dpdt.prompts.trajectory import TrajectoryPrompt

__all__ = ["DecomposedPrompt", "Hypernetwork", "TaskPrompts", "TrajectoryPrompt"]
