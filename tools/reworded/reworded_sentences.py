"""The adaptation `reworded`: `describe`, with each unseen task of ML45 asked for in other words."""

from dataclasses import replace

from dpdt.adaptation import register_adaptation
from dpdt.adaptation.base import Occasion
from dpdt.adaptation.describe import DESCRIBE, describe
from dpdt.adaptation.evidence import Sentence
from dpdt.envs.sentences import META_WORLD
from dpdt.policy.policy import Policy

REWORDED = {
    META_WORLD["bin-picking-v3"]: "grab the cube and transfer it into the second container",
    META_WORLD["box-close-v3"]: "cover the crate with its top",
    META_WORLD["hand-insert-v3"]: "drop the cube down the opening in the desk",
    META_WORLD["door-lock-v3"]: "secure the door by rotating its latch",
    META_WORLD["door-unlock-v3"]: "release the door by rotating its latch back",
}


def reworded(policy: Policy, sentence: Sentence, occasion: Occasion) -> Policy:
    return describe(policy, Sentence(REWORDED[sentence.text]), occasion)


register_adaptation("reworded", replace(DESCRIBE, run=reworded))
