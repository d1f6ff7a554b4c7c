"""Embeds sentences as unit vectors, with a pretrained encoder that is fetched when it is first needed."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from dpdt.errors import DpdtError
from dpdt.policy.pretrained import TESTED_REVISIONS


@cache
def _encoder(name: str) -> tuple[Any, Any]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from transformers import AutoModel, AutoTokenizer, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    revision = TESTED_REVISIONS.get(name, "main")
    try:
        model = AutoModel.from_pretrained(name, revision=revision, use_safetensors=True)
        return AutoTokenizer.from_pretrained(name, revision=revision), model.eval()
    except (OSError, ValueError) as error:
        raise DpdtError(
            f"the sentence encoder {name!r} is not a model's folder and could not be downloaded; "
            "set the `encoder` of describe to one that is"
        ) from error


@torch.no_grad()
def embed_sentences(name: str, sentences: Sequence[str]) -> np.ndarray:
    """Returns each sentence's mean token features at unit length, as sentence-transformers' models expect."""
    tokenizer, model = _encoder(name)
    tokens = tokenizer(list(sentences), padding=True, truncation=True, return_tensors="pt")
    sums = (model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)
    return torch.nn.functional.normalize(sums.double(), dim=1).numpy()
