"""All the episodes of a user's files, with an account of what was decided on the way."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from data_prep import d4rl
from data_prep.checks import Notices
from data_prep.formats import FORMATS
from data_prep.formats.base import Reading
from data_prep.inputs import Input, Standard, entries_under, is_dataset_folder, looks_like_data, sound_inputs, task_of
from data_prep.text import counted, listed, natural_order, one_line, plain
from dpdt.config.schema import ReadOptions
from dpdt.data.episodes import Episode
from dpdt.data.store import Layout
from dpdt.errors import DpdtError, nearest_choice
from dpdt.progress import progress


def content_digest(episode: Episode) -> bytes:
    """Of its numbers. Images are left out, since they take long to read, and so are labels, which may come later."""
    numbers = (values.tobytes() for name, values in episode.columns.items() if name != "intervention")
    return hashlib.sha256(b"".join(numbers)).digest()


def summary_of(digests: Sequence[bytes]) -> str:
    """Of a file's episodes: how many, and their digest. A file that only grew still begins with the same."""
    return f"{len(digests)} {hashlib.sha256(b''.join(digests)).hexdigest()[:16]}"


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


@dataclass
class Account:
    standard: Standard = field(default_factory=Standard)
    readings: list[Reading] = field(default_factory=list)
    steps: Counter[str] = field(default_factory=Counter)
    outcomes: Counter[bool | None] = field(default_factory=Counter)
    # By file, those of its episodes.
    digests: dict[str, list[bytes]] = field(default_factory=dict)
    notices: Notices = field(default_factory=Notices)


class Source:
    """`cameras` names those to keep; None keeps all. `destination` is passed over if it lies within."""

    def __init__(
        self, paths: Sequence[Path], destination: Path, options: ReadOptions, cameras: Sequence[str] | None
    ) -> None:
        if options.format not in ("auto", *FORMATS):
            raise DpdtError(f"unknown format {options.format!r}; {nearest_choice(options.format, FORMATS)}")
        self.options, self.cameras, self.skipped = options, cameras, list[str]()
        self.inputs: list[Input] = []
        self.not_data: list[str] = []
        for place, path in enumerate(paths, start=1):
            inputs, not_data = _find_inputs(path, destination)
            prefix = f"{place}/" if len(paths) > 1 else ""
            self.inputs += [replace(each, name=prefix + each.name) for each in inputs]
            self.not_data += not_data
        for file, times in Counter(each.path.resolve() for each in self.inputs).items():
            if times > 1 and len(paths) > 1:
                raise DpdtError(one_line(f"{file} is among the sources {times} times; give it once"))
        if options.skip_bad:
            self.inputs, self.skipped = sound_inputs(self.inputs, options, cameras)

    def read(self, take: Callable[[str, Episode], None]) -> Account:
        """An episode's pictures can be read only while `take` has it."""
        account, spellings = Account(), dict[str, str]()
        with ExitStack() as stack:
            report = None
            for done, source in enumerate(self.inputs):
                account.readings.append(reading := Reading(self.options, self.cameras))
                for task, episode in source.episodes(reading):
                    account.standard.check_layout(source, Layout.of(episode))
                    # Where users type the names, `Lift` beside `lift` is a slip more often than a second task.
                    if task not in account.steps and not FORMATS[source.format].is_folder:
                        other = spellings.setdefault(plain(task).rstrip("."), task)
                        if other != task:
                            raise source.fault(
                                f"the tasks {other!r} and {task!r} differ only in spelling; "
                                "spell one task one way, and name two apart"
                            )
                    rows = reading.expected_rows if len(self.inputs) == 1 else 0
                    report = report or stack.enter_context(progress("Converting", rows or len(self.inputs)))
                    with source.faults():
                        take(task, episode)
                    account.outcomes[episode.success] += 1
                    account.steps[task] += len(episode)
                    account.digests.setdefault(source.name, []).append(content_digest(episode))
                    report(account.steps.total() if rows else done)
                account.standard.check_names(source, reading)
                account.notices.add(source.name, reading.faults)
        return account

    def lines(self, account: Account) -> list[str]:
        readings, steps = account.readings, account.steps
        endings = sum((reading.endings for reading in readings), Counter[str]())
        formats = ", ".join(dict.fromkeys(source.format for source in self.inputs))
        tails = [
            f"{source.name} ({counted(reading.tail_rows, 'row')})"
            for source, reading in zip(self.inputs, readings, strict=True)
            if reading.tail_rows
        ]
        rows, trimmed = sum(reading.rows for reading in readings), sum(reading.trimmed for reading in readings)
        words = {True: "succeeded", False: "failed", None: "unknown"}
        outcomes = ", ".join(f"{count:,} {word}" for key, word in words.items() if (count := account.outcomes[key]))
        lines = [
            f"Read {counted(rows, 'row')} from {counted(len(self.inputs), 'source')} ({formats})",
            f"Stored {counted(steps.total(), 'step')} in {counted(endings.total(), 'episode')}, "
            f"with {account.standard.layout}",
            f"{counted(len(steps), 'task')}: {listed(sorted(steps, key=natural_order))}",
            "Episodes end: " + "; ".join(f"{count:,} {cause}" for cause, count in endings.most_common()),
            *([f"Outcomes: {outcomes}"] if account.outcomes.keys() - {None} else []),
            *([f"Kept an unfinished tail as a truncated episode: {listed(tails)}"] if tails else []),
            *([f"Trimmed {counted(trimmed, 'still step')} from the starts of episodes"] if trimmed else []),
            *{note: None for reading in readings for note in reading.notes},
            *([f"Not data, so not read: {listed(self.not_data)}"] if self.not_data else []),
            *(f"Skipped {problem}" for problem in self.skipped),
            *(f"warning: {notice}" for notice in account.notices.lines()),
        ]
        return list(map(one_line, lines))

    def provenance(self, account: Account) -> dict[str, Any]:
        first, *others = (reading.stated for reading in account.readings)
        # Only what every input states alike holds for the store.
        provenance = {key: value for key, value in first.items() if all(each.get(key) == value for each in others)}
        provenance |= {
            "source": "converted",
            "formats": sorted({source.format for source in self.inputs}),
            "files": [source.name for source in self.inputs],
            "contents": {name: summary_of(digests) for name, digests in account.digests.items()},
            "options": self.options.model_dump(mode="json", exclude_defaults=True),
        }
        references = [
            d4rl.reference_returns(source.path.stem) if source.format in ("d4rl", "prompt_dt") else None
            for source in self.inputs
        ]
        if references[0] and all(reference == references[0] for reference in references):
            provenance["reference_returns"] = references[0]
        return provenance | ({"notices": lines} if (lines := account.notices.lines()) else {})
