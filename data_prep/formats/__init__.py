"""The dataset formats. A new one is a file with a `FORMAT`, a line here and a sample in the contract test."""

from data_prep.formats import (
    aloha,
    csv_table,
    d4rl_hdf5,
    diffusion_policy,
    dpdt_store,
    flat_npz,
    lerobot,
    meta_dt,
    minari_dataset,
    mtdiff,
    parquet_table,
    prompt_dt,
    robomimic,
)
from data_prep.formats.base import Format

# The first that recognises a path reads it, so the narrower of two stands first.
FORMATS: dict[str, Format] = {
    "diffusion_policy": diffusion_policy.FORMAT,
    "store": dpdt_store.FORMAT,
    "lerobot": lerobot.FORMAT,
    "minari": minari_dataset.FORMAT,
    "robomimic": robomimic.FORMAT,
    "aloha": aloha.FORMAT,
    "d4rl": d4rl_hdf5.FORMAT,
    "prompt_dt": prompt_dt.FORMAT,
    "meta_dt": meta_dt.FORMAT,
    "diffusion_policy_zip": diffusion_policy.ZIPPED,
    "mtdiff": mtdiff.FORMAT,
    "npz": flat_npz.FORMAT,
    "parquet": parquet_table.FORMAT,
    "csv": csv_table.FORMAT,
}
