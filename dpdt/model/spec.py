"""The shape of a policy, and the order of its tokens."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelSpec:
    observation_dim: int
    action_dim: int
    blocks: int
    heads: int
    width: int
    context: int
    # The longest prefix that the position table must hold.
    prefix_len: int
    # Hidden units of the state encoder and the action head; 0 makes them linear.
    io_hidden: int
    returns: bool
    past_actions: bool

    @property
    def layout(self) -> tuple[str, ...]:
        """A step's tokens, without those that are always blank. Export needs names that are not Python keywords."""
        return ("to_go",) * self.returns + ("state",) + ("action",) * self.past_actions

    @property
    def positions(self) -> int:
        return self.prefix_len + self.context * len(self.layout)
