"""Validates params.yaml, and writes each stage's settings and code digests to a file of its own.

A stage reads nothing else, so it cannot use a key without DVC knowing, and reruns for no key but its own.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from dpdt.benchmarks.locomotion import FAMILIES
from dpdt.benchmarks.registry import SUITES
from dpdt.errors import DpdtError, exit_on_error
from dpdt.files import atomic, file_digest, write_json
from dpdt.methods import METHODS, adaptation_of
from dpdt.params.loading import adaptation_settings, load_params, method_settings
from dpdt.params.presets import nearest_preset
from dpdt.params.schema import Params
from dpdt.params.yaml_file import flatten
from dpdt.plugins import ORIGINS, plugin_files
from dpdt.stages.code import code_digests
from dpdt.stages.layout import DEFAULT_SOURCE, PARAMS, PLANS

# name, the module that runs it, settings, and the (kind, name) of the methods and adaptations it uses
Plan = tuple[str, str, dict[str, Any], list[tuple[str, str]]]


def collects(params: Params) -> bool:
    source = Path(params.data.source)
    if source.resolve() != DEFAULT_SOURCE.resolve():
        return False
    return not any(not path.name.lower().startswith((".", "readme")) for path in source.iterdir())


def data_plans(params: Params) -> Iterator[Plan]:
    data, suite = params.data, params.suite_params
    qualities = {"quality": data.quality, "finetune_quality": data.finetune_quality or data.quality}
    expert: dict[str, Any] = {}
    if not collects(params):
        if set(qualities.values()) != {"expert"}:
            raise DpdtError(
                "data.quality and data.finetune_quality choose what is collected; with data.source, reset them"
            )
        settings: dict[str, Any] = {"source": data.source, "read": data.read}
    elif params.suite not in SUITES:
        raise DpdtError(f"the suite {params.suite} has no expert to collect from; set data.source to your files")
    else:
        noise = suite.model_dump(include={"action_noise", "store_clean_actions"})
        which = {
            "suite": params.suite,
            "max_steps": params.max_steps,
            "episodes": data.episodes,
            "seed": data.seed,
        }
        settings = which | qualities | noise
        if params.suite in FAMILIES and set(qualities.values()) != {"random"}:
            steps = max(1, round(data.expert_steps * suite.expert_scale))
            expert = {"suite": params.suite, "steps": steps, "seed": data.seed}
    yield "expert", "data_prep.stages.expert", expert, []
    yield "data", "data_prep.stages.data", settings, []


def method_plans(params: Params, name: str, split: dict[str, Any]) -> Iterator[Plan]:
    suite, method = params.suite_params, METHODS[name]
    settings = method_settings(params, name, method)
    teachers = method.teachers if getattr(settings, "distill", True) else None
    first, second = (
        max(1, round(steps * suite.step_scale)) for steps in (params.train.teacher_steps, params.train.student_steps)
    )
    common = split | {"device": params.device, "precision": params.precision}
    training = common | {
        "declared": suite.model_dump(
            include={"action_low", "action_high", "return_scale", "target_return", "ignored_dims"}
        ),
        "focus_steps": suite.focus_steps,
        "model": params.model,
        "batch": params.batch,
        "prompt_len": params.prompt_len,
        "snapshot_every": params.train.snapshots and max(1, (first + second) // params.train.snapshots),
    }
    uses = [("method", name)]
    teaching = {} if teachers is None else training | {"steps": first, "own": method_settings(params, name, teachers)}
    yield f"teachers-{name}", "dpdt.stages.train", teaching, uses
    yield (
        f"train-{name}",
        "dpdt.stages.train",
        training | {"steps": second if teachers else first + second, "own": settings},
        uses,
    )

    listed = [listed for listed in params.adaptations if adaptation_of(name, listed)]
    running = common | {"actor": params.evaluate.actor, "backbone": params.model.backbone}
    adapting = {
        "adaptations": {listed: adaptation_settings(params, listed) for listed in listed},
        "evidence_curve": suite.evidence_curve,
        "focus_steps": suite.focus_steps,
    }
    yield f"adapt-{name}", "dpdt.stages.adapt", running | adapting, uses + [("adaptation", a) for a in listed]
    yield f"evaluate-{name}", "dpdt.stages.evaluate", running | params.evaluate.model_dump(), uses


def plans(params: Params) -> Iterator[Plan]:
    yield from data_plans(params)
    split = {"suite": params.suite_choice, "held_out": params.data.held_out}
    yield "reference", "dpdt.stages.reference", split, []
    for name in params.methods:
        yield from method_plans(params, name, split)
    resolved = params.model_dump(mode="json", exclude={"suites", "plugins"})
    resolved["suites"] = {params.suite: params.suite_params.model_dump(mode="json")}
    # A flow may name the same files by another path.
    resolved["data"]["source"] = None if collects(params) else Path(params.data.source).name
    preset, changes = nearest_preset(flatten(resolved))
    yield "report", "dpdt.stages.report", {"params": resolved, "preset": preset, "changes": changes}, []


def plugin_digests(params: Params, uses: Iterable[tuple[str, str]], simulates: bool) -> dict[str, str]:
    """The files that registered what a stage uses, and those that register nothing: helpers, environments."""
    used = {ORIGINS[entry] for entry in uses if entry in ORIGINS}
    if not used and not (simulates and params.suite_params.env_id):
        return {}
    files = plugin_files(Path(params.plugins))
    wanted = [file for file in files if file.resolve() in used or file.resolve() not in ORIGINS.values()]
    return {file.as_posix(): file_digest(file) for file in wanted}


def main() -> None:
    with exit_on_error(), atomic(PLANS) as draft:
        before = file_digest(PARAMS)
        params = load_params(PARAMS)
        for name, module, settings, uses in plans(params):
            plugins = plugin_digests(params, uses, simulates="suite" in settings)
            plan = {
                "settings": to_jsonable_python(settings),
                "code": code_digests(module),
                "plugins": plugins,
            }
            write_json(draft / f"{name}.json", plan)
        if file_digest(PARAMS) != before:
            raise DpdtError(f"{PARAMS} changed while it was being read; run `dvc repro` again")


if __name__ == "__main__":
    main()
