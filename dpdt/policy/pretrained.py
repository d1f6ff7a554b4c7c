"""Reads GPT-2's published weights tensor by tensor, so that a few blocks load in a fraction of a second."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from dpdt.errors import DpdtError
from dpdt.files import file_digest, read_json
from dpdt.policy.backbone import Backbone

# The default revisions, pinned so that a change on the hub changes no result.
TESTED_REVISIONS = {
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}


@dataclass(frozen=True)
class Pretrained:
    name: str = ""
    # The digest of the tensors that were loaded into the backbone.
    sha256: str = ""
    revision: str | None = None


def locate(name: str, revision: str | None, file: str, role: str = "backbone") -> Path:
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / file).is_file():
            raise DpdtError(f"the {role} folder {name} has no {file}")
        return folder / file
    revision = revision or TESTED_REVISIONS.get(name)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, file, revision=revision)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, file, revision=revision))
    except Exception as error:  # the hub, its HTTP client and its name checks share no error type
        raise DpdtError(
            f"the {role} {name!r} is not a folder and could not be downloaded ({type(error).__name__}); "
            "check its name and any revision, or name a folder that holds its config.json and model.safetensors"
        ) from error


def check_size(name: str, revision: str | None, blocks: int, heads: int, width: int, positions: int) -> None:
    config = read_json(locate(name, revision, "config.json"))
    if config.get("model_type") != "gpt2":
        raise DpdtError(f"the backbone {name} is a {config.get('model_type')} model, not a GPT-2")
    has = config["n_layer"], config["n_head"], config["n_embd"]
    if blocks > has[0] or (heads, width) != has[1:]:
        raise DpdtError(
            f"{name} has (blocks, heads, width) = {has}, so there are no pretrained weights for "
            f"{(blocks, heads, width)}; use its size, or set model.pretrained to false"
        )
    if positions > config["n_positions"]:
        raise DpdtError(
            f"the prompt and context take {positions} tokens, but {name} has {config['n_positions']} positions; "
            "lower prompt_len or model.context"
        )


def _read(name: str, revision: str | None, keys: list[str]) -> dict[str, Tensor]:
    path = locate(name, revision, "model.safetensors")
    try:
        with safe_open(path, "pt") as file:
            prefix = "transformer." if "transformer.wpe.weight" in list(file.keys()) else ""
            return {key: file.get_tensor(prefix + key) for key in keys}
    except SafetensorError as error:
        raise DpdtError(f"{path} does not hold GPT-2's weights ({error}); fetch it again") from error


def load_pretrained(backbone: Backbone, name: str, revision: str | None = None) -> None:
    """Fills `backbone` with the first blocks of the named model."""
    positions, width = backbone.positions.shape
    check_size(name, revision, len(backbone.blocks), backbone.blocks[0].heads, width, positions)  # type: ignore[arg-type]
    layers = {
        "attention_norm": ("ln_1", slice(None)),
        "query": ("attn.c_attn", slice(width)),
        "key_value": ("attn.c_attn", slice(width, None)),
        "attention_out": ("attn.c_proj", slice(None)),
        "mlp_norm": ("ln_2", slice(None)),
        "mlp_in": ("mlp.c_fc", slice(None)),
        "mlp_out": ("mlp.c_proj", slice(None)),
    }
    sources = {}
    for part in ("weight", "bias"):
        sources[f"final_norm.{part}"] = f"ln_f.{part}", slice(None)
        for index in range(len(backbone.blocks)):
            for ours, (theirs, outputs) in layers.items():
                sources[f"blocks.{index}.{ours}.{part}"] = f"h.{index}.{theirs}.{part}", outputs
    tensors = _read(name, revision, ["wpe.weight", *(key for key, _ in sources.values())])
    # GPT-2 stores its matrices transposed.
    state = {ours: tensors[key].t()[outputs] for ours, (key, outputs) in sources.items()}
    backbone.load_state_dict({**state, "positions": tensors["wpe.weight"][:positions]})


def word_embeddings(name: str, revision: str | None, count: int) -> Tensor:
    """Draws embeddings of common words with torch's generator, as a prompt that the blocks can already read."""
    table = _read(name, revision, ["wte.weight"])["wte.weight"]
    return table[torch.randint(min(5000, len(table)), (count,))].float()


def source_identity(name: str, revision: str | None, role: str = "backbone") -> str:
    """Identifies weights by a folder's digest, or on the hub by their commit, which needs no large download."""
    if Path(name).expanduser().is_dir():
        return f"sha256 {file_digest(locate(name, None, 'model.safetensors', role))}"
    return f"commit {locate(name, revision, 'config.json', role).parent.name}"


def weights_digest(backbone: torch.nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in backbone.state_dict().values():
        digest.update(tensor.cpu().numpy().data)
    return digest.hexdigest()
