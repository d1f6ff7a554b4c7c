"""Lists the dataset formats. A new format needs two functions, a line here and a sample in the contract test."""

from data_prep.formats import (
    csv_table,
    diffusion_policy,
    dpdt_store,
    hdf5,
    lerobot,
    minari_dataset,
    numpy_files,
    parquet_table,
    pickles,
)
from data_prep.formats.base import Format

# The first format that recognises a path reads it, so the more specific of two formats comes first.
FORMATS: dict[str, Format] = {
    "diffusion_policy": Format(diffusion_policy.recognises, diffusion_policy.read, is_folder=True),
    "store": Format(dpdt_store.recognises, dpdt_store.read, is_folder=True),
    "recording": Format(dpdt_store.holds_recording, dpdt_store.read_recording, is_folder=True),
    "lerobot": Format(lerobot.recognises, lerobot.read, is_folder=True),
    "minari": Format(minari_dataset.recognises, minari_dataset.read, is_folder=True),
    "robomimic": Format(hdf5.is_robomimic, hdf5.read_robomimic),
    "maniskill": Format(hdf5.is_maniskill, hdf5.read_maniskill),
    "d3rlpy": Format(hdf5.is_d3rlpy, hdf5.read_d3rlpy),
    "aloha": Format(hdf5.is_aloha, hdf5.read_aloha),
    "d4rl": Format(hdf5.is_hdf5, hdf5.read_d4rl),
    "prompt_dt": Format(pickles.is_prompt_dt, pickles.read_prompt_dt),
    "meta_dt": Format(pickles.is_meta_dt, pickles.read_meta_dt),
    "diffusion_policy_zip": Format(diffusion_policy.recognises_zipped, diffusion_policy.read_zipped),
    "mtdiff": Format(numpy_files.is_mtdiff, numpy_files.read_mtdiff),
    "npz": Format(numpy_files.is_npz, numpy_files.read_npz),
    "parquet": Format(parquet_table.recognises, parquet_table.read),
    "csv": Format(csv_table.recognises, csv_table.read),
}
