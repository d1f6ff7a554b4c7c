"""LeRobot's `lerobot-rollout` drives a mock arm with a served policy. It exits 0 if the arm reaches its task's goal.

python -m tools.lerobot_rollout PYTHON

PYTHON is the interpreter of an environment that has `lerobot[dataset]` and tools/lerobot_policy_dpdt installed.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import dpdt
from tests import arm

JOINTS, RATE, HOME = ["lift.pos", "elbow.pos"], 10, np.array([-1.0, 1.0])
GOALS = {"reach the left peg": [-1.5, -0.5], "reach the right peg": [1.0, 1.5]}
# Its joints are in another order than the policy's, and its two cameras have other names.
MOCK = """
import json
from dataclasses import dataclass
import numpy as np
from lerobot.robots import Robot, RobotConfig

@RobotConfig.register_subclass("mock")
@dataclass
class MockConfig(RobotConfig):
    pass

class Mock(Robot):
    config_class, name, is_connected, is_calibrated = MockConfig, "mock", False, True
    action_features = {"elbow.pos": float, "lift.pos": float}
    observation_features = action_features | {"front": (24, 32, 3), "spare": (24, 32, 3)}
    pose, images = {"elbow.pos": 1.0, "lift.pos": -1.0}, np.load("images.npy")

    def connect(self, calibrate=True):
        self.is_connected = True

    def get_observation(self):
        self.images = np.roll(self.images, 1, 0)
        return self.pose | {"front": self.images[0], "spare": 0 * self.images[0]}

    def send_action(self, action):
        self.pose = {joint: (value + action[joint]) / 2 for joint, value in self.pose.items()}
        return action

    def disconnect(self):
        self.is_connected = False
        with open("pose.json", "w") as file:
            json.dump(self.pose, file)

    calibrate = configure = connect
"""


def reaching(goal: list[float], random: np.random.Generator) -> dpdt.Episode:
    poses, commands = [HOME + random.normal(0, 0.1, 2)], []
    for _ in range(30):
        commands.append(poses[-1] + np.clip(goal - poses[-1], -0.3, 0.3) + random.normal(0, 0.03, 2))
        poses.append((poses[-1] + commands[-1]) / 2)
    images = np.array([arm.image(random.uniform(-1, 1, 2)) for _ in commands])
    return dpdt.Episode(np.array(poses[:-1]), np.array(commands), images={"top": images})


def main(python: str, folder: Path) -> bool:
    random = np.random.default_rng(0)
    tasks = {task: [reaching(goal, random) for _ in range(10)] for task, goal in GOALS.items()}
    dpdt.write_store(folder / "data", tasks, observation_names=JOINTS, action_names=JOINTS)
    settings = {"train.minutes": 0.2, "model.head": "mean_squared", "model.chunk": 1, "vision.size": 32}
    dpdt.train(folder / "data", settings=settings).save(folder / "policy")
    np.save(folder / "images.npy", np.asarray(reaching([0, 0], random).images["top"]))
    (folder / "mock_arm.py").write_text(MOCK)
    program, gaps = "import mock_arm; from lerobot.scripts.lerobot_rollout import main; main()", []
    with subprocess.Popen(
        ["dpdt", "host", folder / "policy", "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as host:
        try:
            address = re.findall(r"ws://[\d.:]+", host.stdout.readline())[0]
            for task, goal in GOALS.items():
                flags = {
                    "policy.type": "dpdt", "policy.address": address, "task": task, "fps": RATE, "duration": 5,
                    "robot.type": "mock", "robot.calibration_dir": folder, "play_sounds": "false", "device": "cpu",
                    "rename_map": json.dumps({"observation.images.front": "observation.images.top"}),
                    "return_to_initial_position": "false",
                }  # fmt: skip
                subprocess.run(
                    [python, "-c", program, *(f"--{k}={v}" for k, v in flags.items())], cwd=folder, check=True
                )
                pose = json.loads((folder / "pose.json").read_text())
                gaps.append(np.linalg.norm(np.subtract([pose[joint] for joint in JOINTS], goal)))
                print(f"{task}: from {np.linalg.norm(HOME - goal):.2f} to {gaps[-1]:.2f} away from the goal")
        finally:
            host.terminate()
    return max(gaps) < 0.2


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(sys.argv[1], Path(scratch)))
