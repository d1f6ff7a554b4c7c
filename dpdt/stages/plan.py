"""Validates params.yaml, and writes each stage's plan and the rest of its cache key to a file of its own.

A stage reads nothing else, so it cannot use a key without DVC knowing, and reruns for no key but its own.
"""

from collections.abc import Iterable
from pathlib import Path

from dpdt.config.schema import Params
from dpdt.config.yaml_file import read_yaml
from dpdt.errors import DpdtError, exit_on_error
from dpdt.experiment.params import load_params
from dpdt.files import atomic, file_digest, json_digest, write_json, write_text
from dpdt.policy.origin import MANIFEST
from dpdt.stages.gitignore import keep_out_of_git
from dpdt.stages.key import Key
from dpdt.stages.keys import Keys, plans
from dpdt.stages.layout import ASKED_CURVES, ASKED_DEVICE, PARAMS, PLANNED_HERE, PLANS, SOURCE_PATHS, WATCHED


def watch(params: Params, keys: Iterable[Key]) -> None:
    """Links files that dvc.yaml cannot list, such as plugins' imports and a backbone, into a folder that it lists."""
    files = {Path(name) for key in keys for name in key.user_code if not Path(name).is_relative_to(params.plugins)}
    if params.model.pretrained and (folder := Path(params.model.backbone).expanduser()).is_dir():
        files |= {folder / "config.json", folder / "model.safetensors"}
    if params.cameras != () and (folder := Path(params.vision.encoder).expanduser()).is_dir():
        files.add(folder / "model.safetensors")
    if params.train.start:
        files.add(Path(params.train.start) / MANIFEST)
    for link in WATCHED.glob("*.link"):
        link.unlink()
    for file in files if WATCHED.is_dir() else ():
        (WATCHED / f"{file.name}.{json_digest(file.as_posix())[:8]}.link").symlink_to(".." / file)


def check_upgraded() -> None:
    if not {"package", "source", "improve"} <= set(read_yaml(Path("dvc.yaml")).get("stages", {})):
        raise DpdtError("this project's dvc.yaml is of an earlier release; run `dpdt upgrade`")


def stage_keys(params: Params) -> dict[str, Key]:
    keys = Keys(params)
    planned = {each.name: keys.of(each) for each in plans(params)}
    # The report names what each method's rows came from, so its key depends on those of all the stages.
    upstream = json_digest([key.model_dump(mode="json", exclude={"hardware"}) for key in planned.values()])
    return planned | {"report": planned["report"].model_copy(update={"entries": {"stages": upstream}})}


def main() -> None:
    with exit_on_error(), atomic(PLANS) as draft:
        before = file_digest(PARAMS)
        check_upgraded()
        params = load_params(PARAMS)
        more = {name: source.path for name, source in params.data.more.items()}
        for path in (params.data.source, *more.values(), params.data.rollouts):
            keep_out_of_git(Path(path))
        write_json(SOURCE_PATHS, more)
        planned = stage_keys(params)
        for name, key in planned.items():
            write_json(draft / f"{name}.json", key.model_dump(mode="json"))
        write_json(draft / ASKED_DEVICE.name, params.model_dump(include={"device", "precision"}))
        write_text(draft / ASKED_CURVES.name, " ".join(params.train.curves))
        watch(params, planned.values())
        PLANNED_HERE.touch()
        if file_digest(PARAMS) != before:
            raise DpdtError(f"{PARAMS} changed while it was being read; run `dvc repro` again")


if __name__ == "__main__":
    main()
