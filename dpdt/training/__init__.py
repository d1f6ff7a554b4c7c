"""This package holds the one optimisation loop, its phases and losses, and checkpoints."""
