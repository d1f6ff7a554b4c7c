"""LeRobot imports this for its name, and finds the other two modules by theirs."""

from lerobot_policy_dpdt.configuration_dpdt import DpdtConfig

__all__ = ["DpdtConfig"]
