"""Validates params before any long work: each key, and the keys together."""

import os
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dpdt.adaptation import ADAPTATIONS
from dpdt.adaptation.base import AdaptationSettings
from dpdt.config.base import Settings, validated
from dpdt.config.recipes import LEARNERS
from dpdt.config.schema import DataParams, Params
from dpdt.config.yaml_file import read_yaml
from dpdt.data.screening.review import read_review
from dpdt.envs.recorded import RECORDED
from dpdt.envs.registry import SUITES, build_suite
from dpdt.errors import DpdtError, nearest_choice
from dpdt.methods import METHODS, adaptation_of
from dpdt.methods.recipe import Method
from dpdt.plugins import load_plugins, plugin_files
from dpdt.policy.hardware import choose_hardware
from dpdt.policy.heads import HEADS
from dpdt.policy.origin import MANIFEST
from dpdt.policy.pretrained import check_size


def method_settings(params: Params, name: str, recipe: Method) -> Settings:
    if recipe.section:
        return validated(recipe.settings, params.sections[recipe.section], f"{recipe.section}.")
    return validated(recipe.settings, params.method_settings.get(name, {}), f"method_settings.{name}.")


def adaptation_settings(params: Params, name: str) -> AdaptationSettings:
    values = params.adapt.get(name, {})
    if name == "finetune":
        # It may start from what `match` gives, and treats rewards as training does.
        neighbours = adaptation_settings(params, "match").model_dump(include={"neighbours"})
        values = neighbours | {"use_rewards": params.train.use_rewards, "tolerance": params.rewards.tolerance} | values
    elif name in ("follow", "imitate", "scratch"):
        # The first two may tune as `finetune` does, and all but `imitate` get as many episodes as `finetune`.
        keys: dict[str, Any] = {"imitate": {"exclude": {"episodes"}}, "scratch": {"include": {"episodes"}}}
        values = adaptation_settings(params, "finetune").model_dump(**keys.get(name, {})) | values
    return validated(ADAPTATIONS[name].settings, values, f"adapt.{name}.")


def _check_names(key: str, names: Iterable[str], known: Iterable[str]) -> None:
    choices = list(known)
    for name in names:
        if name not in choices:
            raise DpdtError(f"{key} cannot hold {name!r}: {nearest_choice(name, choices)}")


def _check_distinct(key: str, values: Sequence[Any]) -> None:
    if len(set(values)) < len(values):
        raise DpdtError(f"{key} lists a value twice: {list(values)}")


def _check_methods(params: Params) -> None:
    _check_names("methods", params.methods, METHODS)
    _check_names("method_settings", params.method_settings, (n for n, m in METHODS.items() if not m.section))
    _check_names("adaptations", params.adaptations, ADAPTATIONS)
    _check_names("adapt", params.adapt, ADAPTATIONS)
    for key in ("methods", "seeds", "adaptations"):
        _check_distinct(key, getattr(params, key))
    for name, method in METHODS.items():
        if name in params.methods or name in params.method_settings or method.section:
            for recipe in filter(None, (method, method.teachers)):
                method_settings(params, name, recipe)
    for name in {*params.adapt, *params.adaptations}:
        adaptation_settings(params, name)
    for name in params.methods:
        if params.adaptations and not any(adaptation_of(name, listed) for listed in params.adaptations):
            has = ", ".join(METHODS[name].adaptations)
            raise DpdtError(f"the method {name} has none of the listed adaptations; it has {has}")
    if not (params.adaptations or params.evaluate.own_prompt or params.evaluate.official_goals):
        raise DpdtError("there is nothing to evaluate; list an adaptation, or set evaluate.own_prompt to true")


def _check_model(params: Params) -> None:
    model, batch = params.model, params.batch
    if model.heads and model.width % model.heads:
        raise DpdtError(f"model.width ({model.width}) must be a multiple of model.heads ({model.heads})")
    if batch.windows % batch.accumulation and not params.asks_data("batch.windows"):
        raise DpdtError(f"batch.accumulation ({batch.accumulation}) must divide batch.windows ({batch.windows})")
    if model.execute > 1 and params.asks_data("model.chunk"):
        raise DpdtError("model.execute needs a number for model.chunk too")
    if model.execute > model.chunk:
        raise DpdtError(f"model.execute ({model.execute}) cannot be more than model.chunk ({model.chunk})")
    if params.guard.max_change is not None and not params.guard.enabled:
        raise DpdtError("guard.max_change needs guard.enabled")
    _check_names("train.learner", [params.train.learner], ["auto", *LEARNERS])
    _check_names("model.head", [model.head], ["auto", *HEADS])
    weights, memory = 4 * 12 * model.blocks * model.width**2, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if weights > memory:
        raise DpdtError(
            f"model.width ({model.width}) and model.blocks ({model.blocks}) need {weights / 1e9:,.0f} GB for "
            f"the weights alone, and this machine has {memory / 1e9:,.0f}; lower them"
        )
    choose_hardware(params.device, params.precision)
    if model.pretrained:
        positions = params.prompt_len + model.context * (2 + model.past_actions)
        check_size(model.backbone, model.revision, model.blocks, model.heads, model.width, positions)


def _check_suite(params: Params) -> None:
    _check_names("suite", [params.suite], params.every_suite)
    suite, key = params.suite_params, f"suites.{params.suite}"
    if params.suite in {*SUITES, *RECORDED} and (suite.env_id or suite.env_args):
        raise DpdtError(f"{key} is built in and has its own environments; declare env_id under another name")
    if suite.env_args and not suite.env_id:
        raise DpdtError(f"{key}.env_args needs an env_id")
    if params.evaluate.official_goals and (params.cameras or not params.is_meta_world):
        raise DpdtError("evaluate.official_goals is for Meta-World's suites, from state alone; set it to 0")
    low, high = suite.action_low or (), suite.action_high or ()
    if len(low) != len(high) or any(bound > limit for bound, limit in zip(low, high, strict=True)):
        raise DpdtError(f"{key}.action_low and action_high must be given together, equally long and in order")
    if params.suite in {*SUITES, *RECORDED} or suite.env_args:
        build_suite(params.suite_choice)


def checked_settings(document: dict[str, Any], *, loads_plugins: bool = True, reads_review: bool = True) -> Params:
    """Validates params, and loads their plugins. Relative paths start from the working folder."""
    params = validated(Params, document)
    if loads_plugins:
        if not Path(params.plugins).is_dir():
            raise DpdtError(f"plugins is {params.plugins!r}, which is not a folder")
        load_plugins(plugin_files(Path(params.plugins)))
    review = Path(params.data.review).expanduser()
    if reads_review and (review.exists() or params.data.review != DataParams().review):
        params._review = read_review(review)
    for name, source in params.data.more.items():
        if not Path(source.path).expanduser().exists():
            raise DpdtError(f"data.more.{name}.path is {source.path!r}, which does not exist")
    _check_methods(params)
    _check_suite(params)
    _check_model(params)
    _check_distinct("vision.cameras", params.cameras or ())
    if params.train.start and not (Path(params.train.start) / MANIFEST).is_file():
        raise DpdtError(f"train.start is {params.train.start!r}, which is not a checkpoint")
    return params


def checked_params(document: dict[str, Any]) -> Params:
    """Validates a project's params, including its paths and optional packages."""
    params = checked_settings(document)
    if not Path(params.data.source).exists():
        raise DpdtError(f"data.source is {params.data.source!r}, which does not exist")
    if not Path(params.data.rollouts).is_dir():
        remedy = "run `dpdt upgrade`" if params.data.rollouts == DataParams().rollouts else "make it"
        raise DpdtError(f"data.rollouts is {params.data.rollouts!r}, which is not a folder; {remedy}")
    if params.train.start and Path(params.train.start).resolve().is_relative_to(Path("artifacts").resolve()):
        raise DpdtError("train.start lies in artifacts, which a run overwrites; copy it elsewhere first")
    for name in params.train.curves:
        if not find_spec(name):
            raise DpdtError(f"train.curves lists {name}, which is not installed: pip install {name}")
    return params


def load_params(path: Path) -> Params:
    document = read_yaml(path)
    try:
        return checked_params(document)
    except DpdtError as error:
        raise DpdtError(f"{path}: {error}") from error
