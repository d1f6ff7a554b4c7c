"""A stage's cache key: its plan, with the code, weights and machine that the plan will meet."""

from functools import cache
from pathlib import Path

import gymnasium

from dpdt.config.schema import Params
from dpdt.files import file_digest
from dpdt.plugins import ORIGINS, plugin_files
from dpdt.policy.pretrained import source_identity
from dpdt.stages.code import code_digests, home_of, imports_of
from dpdt.stages.key import Device, Key
from dpdt.stages.planning import Planned

REGISTRY_OF = {"method": "dpdt.methods", "adaptation": "dpdt.adaptation", "head": "dpdt.policy.heads"}


def _env_modules(env_id: str) -> list[str]:
    """The module that an id names, and the one that defines its environment, where that is known by now."""
    module, _, name = env_id.rpartition(":")
    entry_point = gymnasium.registry[name].entry_point if name in gymnasium.registry else ""
    home = entry_point.partition(":")[0] if isinstance(entry_point, str) else entry_point.__module__
    return [each for each in (module, home) if each]


class Keys:
    def __init__(self, params: Params) -> None:
        self.params, self.folder = params, Path(params.plugins)
        self.asked = Device(device=params.device, precision=params.precision)
        self._backbone = cache(source_identity)
        # A file that registers nothing with us may register an environment, or define a class that checkpoints name.
        self._side_effects = {file.resolve() for file in plugin_files(self.folder)} - set(ORIGINS.values())

    def _named(self, file: Path) -> str:
        """As the project sees it, so that every copy of the project gives the same key."""
        for folder in (self.folder, Path()):
            if file.is_relative_to(folder.resolve()):
                return (folder / file.relative_to(folder.resolve())).as_posix()
        return file.as_posix()

    def of(self, planned: Planned) -> Key:
        model, env_id = self.params.model, self.params.suite_params.env_id if planned.opens_suite else None
        plugins = {ORIGINS[entry] for entry in planned.entries if entry in ORIGINS}
        if plugins or env_id:
            plugins |= self._side_effects
        modules = [file.stem for file in plugins]
        if env_id:
            modules += _env_modules(env_id)
        imports = imports_of(modules)
        entries = {
            f"{kind} {name}": home
            for (kind, name), entry in planned.entries.items()
            if kind in REGISTRY_OF and (home := home_of(entry, REGISTRY_OF[kind]))
        }
        files = imports.files | plugins
        key = Key(
            settings=planned.plan.model_dump(mode="json") if planned.plan else None,
            code=code_digests([*planned.modules, *entries.values(), *imports.ours]),
            user_code=dict(sorted((self._named(file), file_digest(file)) for file in files)),
            plugins=tuple(sorted(map(self._named, plugins))),
            entries=entries,
            backbone=self._backbone(model.backbone, model.revision)
            if planned.runs_model and model.pretrained
            else None,
            versions=dict.fromkeys(sorted({*planned.libraries, *imports.distributions}), ""),
            hardware=self.asked if planned.runs_model else None,
        )
        return key.on_this_machine(self.asked)
