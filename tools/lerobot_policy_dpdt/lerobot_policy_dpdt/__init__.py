"""LeRobot imports this for its name, and finds the policy's module by the configuration's."""

from lerobot_policy_dpdt.configuration_dpdt import DpdtConfig

__all__ = ["DpdtConfig"]
