"""The one optimisation loop, its phases and losses, and checkpoints."""
