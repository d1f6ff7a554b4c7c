"""Validates params.yaml, and writes each stage's plan and the rest of its cache key to a file of its own.

A stage reads nothing else, so it cannot use a key without DVC knowing, and reruns for no key but its own.
"""

from collections.abc import Iterable
from pathlib import Path

from dpdt.config.schema import Params
from dpdt.config.yaml_file import read_yaml
from dpdt.errors import DpdtError, exit_on_error
from dpdt.experiment.params import load_params
from dpdt.experiment.plans import MANIFEST
from dpdt.files import atomic, file_digest, json_digest, write_json, write_text
from dpdt.stages.key import Key
from dpdt.stages.keys import Keys
from dpdt.stages.layout import ASKED_CURVES, ASKED_DEVICE, PARAMS, PLANNED_HERE, PLANS, WATCHED
from dpdt.stages.planning import plans


def watch(params: Params, keys: Iterable[Key]) -> None:
    """dvc.yaml cannot list what plugins import, nor a backbone that may be a folder or a name, but it lists these."""
    files = {Path(name) for key in keys for name in key.user_code if not Path(name).is_relative_to(params.plugins)}
    if params.model.pretrained and (folder := Path(params.model.backbone).expanduser()).is_dir():
        files |= {folder / "config.json", folder / "model.safetensors"}
    if params.vision.cameras and (folder := Path(params.vision.encoder).expanduser()).is_dir():
        files.add(folder / "model.safetensors")
    if params.train.start:
        files.add(Path(params.train.start) / MANIFEST)
    for link in WATCHED.glob("*.link"):
        link.unlink()
    for file in files if WATCHED.is_dir() else ():
        (WATCHED / f"{file.name}.{json_digest(file.as_posix())[:8]}.link").symlink_to(".." / file)


def check_upgraded(params: Params) -> None:
    """Without its stage or its links, DVC would miss a change of pictures or of the start."""
    stages = read_yaml(Path("dvc.yaml")).get("stages", {}) if params.vision.cameras or params.train.start else None
    if stages is not None and "features" not in stages:
        raise DpdtError("vision.cameras and train.start need a newer dvc.yaml; run `dpdt upgrade`")


def main() -> None:
    with exit_on_error(), atomic(PLANS) as draft:
        before = file_digest(PARAMS)
        params = load_params(PARAMS)
        check_upgraded(params)
        keys = Keys(params)
        planned = {each.name: keys.of(each) for each in plans(params)}
        # The report names what each method's rows came from.
        upstream = {
            "stages": json_digest([key.model_dump(mode="json", exclude={"hardware"}) for key in planned.values()])
        }
        planned["report"] = planned["report"].model_copy(update={"entries": upstream})
        for name, key in planned.items():
            write_json(draft / f"{name}.json", key.model_dump(mode="json"))
        write_json(draft / ASKED_DEVICE.name, keys.asked.model_dump())
        write_text(draft / ASKED_CURVES.name, " ".join(params.train.curves))
        watch(params, planned.values())
        PLANNED_HERE.touch()
        if file_digest(PARAMS) != before:
            raise DpdtError(f"{PARAMS} changed while it was being read; run `dvc repro` again")


if __name__ == "__main__":
    main()
