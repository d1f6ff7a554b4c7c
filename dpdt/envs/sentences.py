"""Gives each task's language instruction, as a plain sentence."""

import math
import re
from collections.abc import Sequence

from dpdt.config.schema import SuiteChoice
from dpdt.envs.detour import goal_of
from dpdt.envs.locomotion import ANT_ANGLES, CheetahMass, CheetahVel, task_index
from dpdt.envs.payload import PAYLOADS
from dpdt.envs.suite import find_task
from dpdt.errors import DpdtError

META_WORLD = {
    "assembly-v3": "pick up the nut and put it on the peg",
    "basketball-v3": "pick up the ball and drop it through the hoop",
    "bin-picking-v3": "move the block from one bin to the other",
    "box-close-v3": "pick up the lid and put it on the box",
    "button-press-topdown-v3": "press the button down from above",
    "button-press-topdown-wall-v3": "reach past the wall and press the button down from above",
    "button-press-v3": "press the button from the front",
    "button-press-wall-v3": "reach past the wall and press the button from the front",
    "coffee-button-v3": "press the button on the coffee machine",
    "coffee-pull-v3": "pull the mug away from the coffee machine",
    "coffee-push-v3": "push the mug under the coffee machine",
    "dial-turn-v3": "turn the dial",
    "disassemble-v3": "lift the nut off the peg",
    "door-close-v3": "push the door closed",
    "door-lock-v3": "turn the knob down to lock the door",
    "door-open-v3": "pull the door open",
    "door-unlock-v3": "turn the knob up to unlock the door",
    "hand-insert-v3": "put the block into the hole in the table",
    "drawer-close-v3": "close the drawer",
    "drawer-open-v3": "open the drawer",
    "faucet-open-v3": "turn the faucet on",
    "faucet-close-v3": "turn the faucet off",
    "hammer-v3": "pick up the hammer and hit the nail",
    "handle-press-side-v3": "press the handle down from the side",
    "handle-press-v3": "press the handle down",
    "handle-pull-side-v3": "pull the handle up from the side",
    "handle-pull-v3": "pull the handle up",
    "lever-pull-v3": "swing the lever up",
    "pick-place-wall-v3": "pick up the puck and carry it past the wall to the goal",
    "pick-out-of-hole-v3": "pick the puck out of the hole",
    "pick-place-v3": "pick up the puck and carry it to the goal",
    "plate-slide-v3": "slide the plate forward into the cabinet",
    "plate-slide-side-v3": "slide the plate sideways into the cabinet",
    "plate-slide-back-v3": "slide the plate back out of the cabinet",
    "plate-slide-back-side-v3": "slide the plate sideways out of the cabinet",
    "peg-insert-side-v3": "pick up the peg and insert it sideways into the hole",
    "peg-unplug-side-v3": "pull the peg sideways out of the hole",
    "soccer-v3": "push the ball into the net",
    "stick-push-v3": "pick up the stick and push the flask with it",
    "stick-pull-v3": "pick up the stick and pull the flask with it",
    "push-v3": "push the puck to the goal",
    "push-wall-v3": "push the puck past the wall to the goal",
    "push-back-v3": "pull the puck back to the goal",
    "reach-v3": "move the hand to the goal",
    "reach-wall-v3": "move the hand past the wall to the goal",
    "shelf-place-v3": "pick up the puck and put it on the shelf",
    "sweep-into-v3": "sweep the puck into the hole",
    "sweep-v3": "sweep the puck off the table",
    "window-open-v3": "slide the window open",
    "window-close-v3": "slide the window closed",
}


def _built_in(suite: str, task: str) -> str | None:
    match suite:
        case "cheetah_dir":
            return ("run forward", "run backward")[task_index(task)]
        case "cheetah_vel":
            return f"run forward at {CheetahVel.goals[task_index(task), 0]:g} metres a second"
        case "ant_dir":
            return f"walk at a heading of {math.degrees(ANT_ANGLES[task_index(task)]):.2f} degrees"
        case "cheetah_mass":
            mass, friction = map(math.exp, CheetahMass.goals[task_index(task)])
            return f"run forward with {mass:g} times the usual mass, on a floor of friction {friction:g}"
        case "arm_payload":
            return "carry {:g} kg to the goal, {:g} metres past the hand".format(*PAYLOADS[task_index(task)])
        case "detour":
            return f"go round the post to the goal at x = {round(goal_of(task)[0], 2) + 0:g}"
        case "pusht":
            return "push the block onto its outline"
        case "door":
            return "undo the latch and swing the door open"
    return META_WORLD.get(task)


def _names_task(name: str, task: str) -> bool:
    try:
        return bool(find_task(name, [task]))
    except DpdtError:
        return False


def sentence_of(choice: SuiteChoice, task: str) -> str:
    """Returns a task's instruction: the user's, or else the suite's, or else the task's name, as in LeRobot."""
    given = next((text for name, text in choice.sentences.items() if _names_task(name, task)), None)
    return choice.sentences.get(task) or given or _built_in(choice.name, task) or re.sub(r"_|(?<=\w)-", " ", task)


def check_sentences(choice: SuiteChoice, tasks: Sequence[str]) -> None:
    """Refuses an instruction for an unknown task, except with `tuning_tasks`, which removes the unseen tasks."""
    for name in () if choice.tuning_tasks else choice.sentences:
        try:
            find_task(name, tasks)
        except DpdtError as error:
            raise DpdtError(f"suites.{choice.name}.sentences: {error}") from error
