"""Trains on a heated tank's log, one long run under three PI tunings, and compares the policy with each tuning.

python -m tools.tank FOLDER [--seed N]
"""

import argparse
import csv
from collections import deque
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

import dpdt

# Each tuning's proportional gain, in percent a degree, and its integral time in steps.
TUNINGS = {"sluggish": (1.0, 90), "balanced": (3.0, 40), "twitchy": (7.5, 25)}
SECONDS_A_STEP, LAG, DEAD_TIME, HOLD = 5, 40, 8, 300
READ = {"state_keys": ["temperature", "setpoint"], "action_keys": ["heater_pct"]}
# From the temperature and the setpoint to the heater's power.
Controller = Callable[[np.ndarray], float]


class Tank:
    """The heater acts after a dead time, with a lag, against a drifting inflow. The setpoint changes now and then."""

    def __init__(self, seed: int, gain: float = 0.8, *, is_steady: bool = False) -> None:
        self.random, self.gain, self.is_steady = np.random.default_rng(seed), gain, is_steady
        self.pipe, self.steps = deque([0.0] * DEAD_TIME), 0
        self.temperature = self.inflow = 15.0
        self.setpoint = self.random.uniform(35, 60)

    def read(self) -> np.ndarray:
        return np.round([self.temperature + self.random.normal(0, 0.03), self.setpoint], 2)

    def step(self, power: float) -> float:
        """Advances by a step, and returns the signed error before it."""
        error, self.steps = self.temperature - self.setpoint, self.steps + 1
        self.pipe.append(power)
        self.temperature += (self.inflow + self.gain * self.pipe.popleft() - self.temperature) / LAG
        if not self.is_steady:
            self.inflow += (15 - self.inflow) / 500 + self.random.normal(0, 0.08)
            self.setpoint = self.setpoint if self.steps % HOLD else self.random.uniform(35, 60)
        return error


class Pi:
    """A PI controller, whose integral stops while the heater is at a limit."""

    def __init__(self, tuning: str, integral: float = 0) -> None:
        (self.gain, self.time), self.integral = TUNINGS[tuning], integral

    def __call__(self, state: np.ndarray) -> float:
        wanted = (proportional := self.gain * (state[1] - state[0])) + self.integral
        self.integral += proportional / self.time * (0 < wanted < 100)
        return round(float(np.clip(wanted, 0, 100)), 2)


def write_log(path: Path, seed: int = 0, shifts: int = 6, shift_steps: int = 3000) -> None:
    """Writes the run as a plant's historian does: a row a sample, and no mark of any episode."""
    tank, pi = Tank(seed), Pi("sluggish")
    with path.open("w", newline="") as file:
        (table := csv.writer(file)).writerow(["timestamp", "temperature", "setpoint", "heater_pct", "cost", "tuning"])
        for step in range(shifts * shift_steps):
            pi = Pi(tuning := list(TUNINGS)[step // shift_steps % len(TUNINGS)], pi.integral)
            power = pi(state := tank.read())
            clock = datetime(2026, 3, 2) + timedelta(seconds=SECONDS_A_STEP * step)
            table.writerow([clock, *state, power, round(abs(tank.step(power)), 3), tuning])


def errors(controller: Controller, tank: Tank, steps: int) -> np.ndarray:
    return np.array([tank.step(controller(tank.read())) for _ in range(steps)])


def controller_of(agent: dpdt.Agent) -> Controller:
    agent.reset(seed=0)
    return lambda state: float(agent.act(state)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    write_log(log := given.folder / "tank.csv", given.seed)
    agent = dpdt.train(log, settings={"data.read": READ}, seed=given.seed)
    (given.folder / "report.html").write_text(agent.report or "", encoding="utf-8")
    makers = {name: lambda name=name: Pi(name) for name in TUNINGS} | {"policy": lambda: controller_of(agent)}
    for name, make in makers.items():
        error = np.mean([np.abs(errors(make(), Tank(1000 + run), 1500)) for run in range(5)])
        steady = [Tank(2000 + run, gain, is_steady=True) for run in range(3) for gain in (0.55, 1.1)]
        offset = max(abs(errors(make(), tank, 1200)[-300:].mean()) for tank in steady)
        print(f"{name}: mean absolute error {error:.3f}; largest lasting offset at another gain {offset:.3f}")


if __name__ == "__main__":
    main()
