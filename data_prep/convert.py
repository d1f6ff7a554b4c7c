"""A user's files to one store, with an account of what was decided on the way."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from data_prep import d4rl
from data_prep.formats import FORMATS
from data_prep.formats.names import listed, natural_order, plain
from data_prep.formats.seam import Reading
from data_prep.inputs import Input
from data_prep.sources import entries_under, is_dataset_folder, looks_like_data, task_of
from data_prep.wording import counted, one_line
from dpdt.data.episodes import Episode
from dpdt.data.read_options import ReadOptions
from dpdt.data.reading import Store
from dpdt.data.store import Layout, StoreWriter, create_store, is_store
from dpdt.errors import DpdtError, nearest_choice
from dpdt.progress import progress


@dataclass
class _Standard:
    """What every input of a store must share, as the first to be read set it."""

    origin: str = ""
    layout: Layout | None = None
    observation_names: list[str] | None = None
    action_names: list[str] | None = None

    def check_layout(self, source: Input, layout: Layout) -> None:
        if self.layout is None:
            self.origin, self.layout = source.name, layout
        if layout != self.layout:
            raise source.fault(
                f"it has {layout}, but {self.origin} begins with {self.layout}; "
                "convert them apart, or choose the same fields with --state-keys and --action-keys"
            )

    def check_names(self, source: Input, reading: Reading) -> None:
        for field in ("observation_names", "action_names"):
            known, found = getattr(self, field), getattr(reading, field)
            if known and found and known != found:
                ours, theirs = next(pair for pair in zip(found, known, strict=True) if pair[0] != pair[1])
                raise source.fault(
                    f"it has the dimension {ours!r} where earlier files have {theirs!r}; "
                    "name them alike, or convert them apart"
                )
            setattr(self, field, known or found)


def holds_data(source: Path) -> bool:
    if not source.is_dir():
        return source.exists()
    return is_dataset_folder(source) or any(map(looks_like_data, entries_under(source, set())))


def convert(source: Path, destination: Path, options: ReadOptions, *, overwrite: bool = False) -> list[str]:
    """Write the store, and return the lines that say what was read and decided."""
    if options.format not in ("auto", *FORMATS):
        raise DpdtError(f"unknown format {options.format!r}; {nearest_choice(options.format, FORMATS)}")
    if destination.resolve() in source.resolve().parents:
        raise DpdtError(f"{destination} holds the source, so it cannot be the store; choose another path")
    with create_store(destination, overwrite=overwrite) as writer:
        inputs, not_data = _find_inputs(source, destination)
        inputs, skipped = _sound_inputs(inputs, options) if options.skip_bad else (inputs, [])
        lines = _write(inputs, options, writer)
        if is_store(source):
            writer.provenance = Store(source).provenance
        else:
            writer.provenance = writer.provenance | _provenance(inputs, options)
            writer.sort_tasks(natural_order)
    if not_data:
        lines.append(f"Not data, so not read: {listed(not_data)}")
    return [one_line(line) for line in lines + [f"Skipped {problem}" for problem in skipped]]


def one_tasks_episodes(
    source: Path, options: ReadOptions, observation_names: Sequence[str], action_names: Sequence[str]
) -> tuple[list[Episode], list[str]]:
    """For a policy whose dimensions have these names. The lines say what was read and decided."""
    with tempfile.TemporaryDirectory() as scratch:
        lines = convert(source, Path(scratch) / "task.zarr", options)
        store = Store(Path(scratch) / "task.zarr")
        if len(store.tasks) > 1:
            raise DpdtError(f"{source} holds {len(store.tasks)} tasks; give one task's files, or join them with --task")
        for trained, given in ((observation_names, store.observation_names), (action_names, store.action_names)):
            if given != list(trained) and sorted(given) == sorted(trained):
                raise DpdtError(f"{source} has its columns in another order than training did: {', '.join(trained)}")
        return list(store.load(store.tasks[0])), lines


def _find_inputs(source: Path, destination: Path) -> tuple[list[Input], list[str]]:
    if not source.exists():
        if not d4rl.NAME.fullmatch(str(source)):
            raise DpdtError(f"{source} does not exist; give a file, a folder or a D4RL dataset's name")
        path = d4rl.fetch(str(source))
        return [Input(path, path.name, str(source))], []
    if source.is_dir() and not is_dataset_folder(source):
        folder, paths = source, list(entries_under(source, {destination.resolve()}))
        not_data = [path.relative_to(source).as_posix() for path in paths if not looks_like_data(path)]
        paths = list(filter(looks_like_data, paths))
    else:
        folder, paths, not_data = source.parent, [source], []
    if not paths:
        found = f" (only {listed(not_data, 5)})" if not_data else ""
        raise DpdtError(one_line(f"{source} holds no data files{found}; add some, or name a file itself"))
    inputs = []
    for path in paths:
        relative = path.relative_to(folder)
        # A dataset folder given by itself may be called anything, `.` included.
        name = relative if path != source or path.is_file() else Path("dataset")
        inputs.append(Input(path, name.as_posix(), task_of(name, folder.resolve().name)))
    return inputs, not_data


def _sound_inputs(inputs: list[Input], options: ReadOptions) -> tuple[list[Input], list[str]]:
    """Read everything once without writing, since a file may turn out bad after its first episodes."""
    read, problems = [], {}
    for source in inputs:
        own, reading = _Standard(), Reading(options)
        try:
            for _task, episode in source.episodes(reading):
                own.check_layout(source, Layout.of(episode))
        except DpdtError as error:
            problems[source.name] = str(error)
        else:
            own.check_names(source, reading)
            read.append((source, own, reading))
    if not read:
        raise DpdtError(f"no file could be read; the first fault is in {next(iter(problems.values()))}")
    # The commonest layout is the standard, so that one odd file at the front does not shut out the rest.
    kinds = [str((own.layout, own.observation_names, own.action_names)) for _, own, _ in read]
    standard = replace(read[kinds.index(Counter(kinds).most_common(1)[0][0])][1])
    for source, own, reading in read:
        assert own.layout is not None
        try:
            standard.check_layout(source, own.layout)
            standard.check_names(source, reading)
        except DpdtError as error:
            problems[source.name] = str(error)
    sound = [source for source in inputs if source.name not in problems]
    return sound, [problems[source.name] for source in inputs if source.name in problems]


def _write(inputs: list[Input], options: ReadOptions, writer: StoreWriter) -> list[str]:
    standard, total = _Standard(), Reading(options)
    steps: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    tails = []
    with progress("Converting", len(inputs)) as report:
        for done, source in enumerate(inputs, start=1):
            reading = Reading(options)
            for task, episode in source.episodes(reading):
                standard.check_layout(source, Layout.of(episode))
                # Where users type the names, `Lift` beside `lift` is a slip more often than a second task.
                if task not in steps and not FORMATS[source.format].is_folder:
                    other = spellings.setdefault(plain(task).rstrip("."), task)
                    if other != task:
                        raise source.fault(
                            f"the tasks {other!r} and {task!r} differ only in spelling; "
                            "spell one task one way, and name two apart"
                        )
                writer.add(task, episode)
                steps[task] += len(episode)
            standard.check_names(source, reading)
            # Only what every input states alike holds for the store.
            stated = reading.stated if done == 1 else writer.provenance
            writer.provenance = {key: value for key, value in stated.items() if reading.stated.get(key) == value}
            total.rows += reading.rows
            total.endings += reading.endings
            total.notes |= reading.notes
            if reading.tail_rows:
                tails.append(f"{source.name} ({counted(reading.tail_rows, 'row')})")
            report(done)
    writer.observation_names, writer.action_names = standard.observation_names, standard.action_names
    formats = ", ".join(dict.fromkeys(source.format for source in inputs))
    return [
        f"Read {counted(total.rows, 'row')} from {counted(len(inputs), 'source')} ({formats})",
        f"Stored {counted(steps.total(), 'step')} in {counted(total.endings.total(), 'episode')}, "
        f"with {standard.layout}",
        f"{counted(len(steps), 'task')}: {listed(sorted(steps, key=natural_order))}",
        "Episodes end: " + "; ".join(f"{count:,} {cause}" for cause, count in total.endings.most_common()),
        *([f"Kept an unfinished tail as a truncated episode: {listed(tails)}"] if tails else []),
        *total.notes,
    ]


def _provenance(inputs: Sequence[Input], options: ReadOptions) -> dict[str, Any]:
    provenance = {
        "source": "converted",
        "formats": sorted({source.format for source in inputs}),
        "files": [source.name for source in inputs],
        "options": options.model_dump(mode="json", exclude_defaults=True),
    }
    references = [
        d4rl.reference_returns(source.path.stem) if source.format in ("d4rl", "prompt_dt") else None
        for source in inputs
    ]
    if references[0] and all(reference == references[0] for reference in references):
        provenance["reference_returns"] = references[0]
    return provenance
