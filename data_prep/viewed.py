"""Opens data for the viewer as training would open it, and finds what training does with each episode."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data_prep.convert import convert
from dpdt.config.base import validated
from dpdt.config.schema import Params, ReadOptions
from dpdt.config.yaml_file import read_yaml
from dpdt.data.reading import Store
from dpdt.data.robot import Kinds
from dpdt.data.scaling import Declared
from dpdt.data.screening.review import Review
from dpdt.data.screening.screened import DROPPED, Entry, Screened
from dpdt.data.store import is_store
from dpdt.data.windows import TaskWindows
from dpdt.errors import DpdtError
from dpdt.experiment.planning import split_plan
from dpdt.experiment.split import Split
from dpdt.files import temporary_folder
from dpdt.offline_rl.data_selection import DataSelection, Selected
from dpdt.policy.hardware import Hardware
from dpdt.stages.layout import PARAMS, TRAIN_STORE

# The column that carries each episode's place in its task through training's selection.
PLACE = "viewed_place"


@dataclass(frozen=True)
class Viewed:
    store: Store
    title: str
    review: Path
    params: Params
    # Whether training reads the review file without being told to.
    is_projects_review: bool = False


@dataclass(frozen=True)
class Row:
    entry: Entry
    place: int
    # The parts of an episode that was split share a name, and this counts them.
    part: int
    fate: str
    why: str


def _project_of(source: Path) -> tuple[Params, list[Path]] | None:
    """Returns the params and the sources of the working folder's project, if `source` is among its data."""
    if not (Path("dvc.yaml").is_file() and PARAMS.is_file()):
        return None
    params = validated(Params, read_yaml(PARAMS))
    sources = [Path(each).expanduser() for each in (params.data.source, *(m.path for m in params.data.more.values()))]
    if source.resolve() == TRAIN_STORE.resolve():
        return params, [source]
    return (params, sources) if any(source.resolve().is_relative_to(each.resolve()) for each in sources) else None


@contextmanager
def viewing(source: Path, options: ReadOptions, cameras: Sequence[str] | None, review: Path | None) -> Iterator[Viewed]:
    """Opens the source. A project's sources are opened together, because its review file names episodes of them all."""
    project = _project_of(source)
    params, sources = project or (Params(suite="custom"), [source])
    title = ", ".join(each.resolve().name for each in sources)
    default = Path(params.data.review).expanduser() if project else Path(f"{title}-review.txt")
    review = review or default
    if source.resolve() != TRAIN_STORE.resolve():
        options = params.data.read.model_copy(update={key: getattr(options, key) for key in options.model_fields_set})
        cameras = params.cameras if cameras is None else cameras
    with temporary_folder() as scratch:
        path = sources[0]
        if len(sources) > 1 or not is_store(path) or options.model_dump(exclude_defaults=True) or cameras is not None:
            convert(sources, path := scratch / "data.zarr", options, cameras=cameras)
        yield Viewed(Store(path), title, review, params, bool(project) and review.resolve() == default.resolve())


def _selected(split: Split, params: Params) -> tuple[list[TaskWindows], Selected]:
    """Returns the usable episodes and training's selection from them, without the steps that need trained models."""
    data = [TaskWindows(split.usable(task)) for task in split.training_tasks]
    if not params.train.use_rewards:
        return data, Selected(data, data)
    settings = params.rewards.model_copy(update={"share": False, "imagine": False})
    return data, DataSelection(data, Declared(), settings, 0, Hardware(), lambda *_: None).select(has_simulator=False)


def _fate(entry: Entry, place: int, steps: Sequence[Counter[int]] | None) -> tuple[str, str]:
    """Returns a fate and its cause. `steps` counts, by place, the usable steps, the chosen ones and the cloned ones."""
    if entry.is_left_out:
        return "left out", DROPPED if entry.is_kept is False else "screening finds it broken"
    if steps is None:
        return "not cloned", "training does not use its task or its controller"
    usable, chosen, cloned = (each[place] for each in steps)
    if not usable:
        return "held out", "action error is measured on it"
    if chosen == usable:
        return "cloned", "the review file keeps it" if entry.is_kept else ""
    if cloned:
        return "partly cloned", "it is a near miss" if cloned > chosen else "only a person's corrections are cloned"
    return "not cloned", "it failed" if entry.success is False else "other episodes of its task rank higher"


def _rows(entries: Iterable[Entry], steps: Sequence[Counter[int]] | None) -> Iterator[Row]:
    parts = Counter[object]()
    for place, entry in enumerate(entries):
        yield Row(entry, place, parts[entry.name], *_fate(entry, place, steps))
        parts[entry.name] += 1


def fates(store: Store, params: Params, review: Review) -> tuple[Screened, list[Row], list[str]]:
    """Returns the screening, a row for each episode, and training's notices about its selection."""

    def places(task: str) -> dict[str, np.ndarray]:
        lengths = np.diff(store.load(task).episode_ends, prepend=0)
        return {PLACE: np.arange(len(lengths), dtype=np.float32).repeat(lengths)}

    plan, steps = split_plan(params), {}
    try:
        split = Split(store, plan.suite, plan.held_out, places, review, Kinds(plan.state_kinds, plan.action_kinds))
        screened, (data, selected) = split.screened, _selected(split, params)
    except DpdtError as error:
        screened, notices = Screened(store, review), [f"training would stop, because {error}"]
    else:
        notices = selected.notices
        for task, *stages in zip(split.training_tasks, data, selected.recorded, selected.cloned, strict=True):
            steps[split.stored_as[task]] = [Counter(each.data.columns[PLACE].astype(int).tolist()) for each in stages]
    return screened, [row for task in store.tasks for row in _rows(screened.entries(task), steps.get(task))], notices
