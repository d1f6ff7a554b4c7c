"""A LeRobot policy that asks `dpdt host`, with a connection for each environment."""

import logging
from contextlib import ExitStack
from typing import Any, NoReturn

import msgpack
import numpy as np
import torch
from lerobot.policies.pretrained import PreTrainedPolicy
from torch import Tensor
from websockets.sync.client import ClientConnection

from lerobot_policy_dpdt.configuration_dpdt import DpdtConfig

STATE_KEYS = ("observation.state", "observation.environment_state")


def _fields(array: np.ndarray) -> dict:
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def _reply(connection: ClientConnection) -> dict[str, Any]:
    if isinstance(message := connection.recv(), str):
        raise RuntimeError(f"dpdt host refused the step: {message}")
    reply = msgpack.unpackb(message)
    for warning in reply.get("warnings", ()):
        logging.getLogger("dpdt").warning("dpdt host: %s", warning)
    return reply


class DpdtPolicy(PreTrainedPolicy):
    config_class, name = DpdtConfig, "dpdt"

    def __init__(self, config: DpdtConfig, **_: Any) -> None:
        super().__init__(config)
        self._open, self._connections, self._about = ExitStack(), list[ClientConnection](), dict[str, Any]()

    @classmethod
    def from_pretrained(cls, *_: Any, config: DpdtConfig, **__: Any) -> "DpdtPolicy":
        """The weights stay with the server."""
        return cls(config)

    def reset(self) -> None:
        """A new connection begins an episode."""
        self._open.close()
        self._connections = []

    def _connect(self) -> ClientConnection:
        connection = self._open.enter_context(self.config.connect())
        self._about = _reply(connection)
        return connection

    def _request(self, batch: dict[str, Tensor], row: int) -> dict[str, Any]:
        state = np.concatenate([batch[key][row].cpu().numpy() for key in STATE_KEYS if key in batch])
        if self.config.pad_state:
            state = np.pad(state, (0, len(self._about["observation_names"]) - len(state)))
        images = {key: values for key, values in batch.items() if key.startswith("observation.image")}
        if len(images) == len(self._about["cameras"]) == 1:
            images = dict(zip(self._about["cameras"], images.values(), strict=True))
        as_bytes = {key: (255 * values[row]).round().byte().cpu().numpy() for key, values in images.items()}
        task = batch.get("task") if self.config.prompt is None else self.config.prompt
        if isinstance(task, list):
            # Simulators describe their tasks in their own words, which matter only where there is a choice.
            task = task[row] if len(self._about["tasks"]) > 1 else None
        # With the key `reset`, the server knows that a pause is no new episode.
        return {"state": state, "prompt": task, "reset": False, **as_bytes}

    def select_action(self, batch: dict[str, Tensor], **_: Any) -> Tensor:
        self._connections = self._connections or [self._connect() for _ in batch[STATE_KEYS[0]]]
        for row, connection in enumerate(self._connections):
            connection.send(msgpack.packb(self._request(batch, row), default=_fields))
        replies = [_reply(connection)["actions"] for connection in self._connections]
        firsts = [np.frombuffer(each[b"data"], each[b"dtype"]).reshape(each[b"shape"])[0] for each in replies]
        return torch.from_numpy(np.array(firsts))

    def predict_action_chunk(self, batch: dict[str, Tensor], **_: Any) -> Tensor:
        return self.select_action(batch)[:, None]

    def forward(self, *_: Any) -> NoReturn:
        raise NotImplementedError("a dpdt policy is trained by `dpdt train`")

    get_optim_params = forward
