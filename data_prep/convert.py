"""Converts a user's files into one store, and reports what was decided on the way."""

import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from data_prep import d4rl
from data_prep.formats import FORMATS
from data_prep.formats.base import Reading
from data_prep.inputs import Input, find_inputs
from data_prep.provenance import Record, notices, provenance_of
from data_prep.standard import Standard, sound_inputs
from data_prep.text import counted, listed, natural_order, one_line, plain
from dpdt.config.schema import ReadOptions
from dpdt.data.episodes import Episode
from dpdt.data.frame_archive import ArchiveWriter
from dpdt.data.reading import Store
from dpdt.data.screening.screened import Screened
from dpdt.data.store import StoreWriter, create_store, is_store
from dpdt.errors import DpdtError, nearest_choice
from dpdt.files import temporary_folder
from dpdt.progress import progress

MOST_PLACES = 6
# Comparing episodes holds them in memory, so a conversion that is larger than this skips the comparison.
MOST_COMPARED_BYTES = 2**26
OUTCOMES = {True: "succeeded", False: "failed", None: "unknown"}


class Conversion:
    """Writes inputs that agree with `standard` to a store. `cameras` names the cameras to keep; None keeps all."""

    def __init__(
        self,
        inputs: list[Input],
        options: ReadOptions,
        cameras: Sequence[str] | None,
        standard: Standard | None = None,
        order: Sequence[str] = (),
    ) -> None:
        if options.format not in ("auto", *FORMATS):
            raise DpdtError(f"unknown format {options.format!r}; {nearest_choice(options.format, FORMATS)}")
        self.options, self.cameras, self.standard = options, cameras, standard or Standard()
        self.inputs, self.skipped, self.order = inputs, list[str](), order
        if options.skip_bad:
            self.inputs, self.skipped = sound_inputs(
                inputs, options, cameras, self.standard, order or self.standard.order
            )
        self.readings: list[Reading] = []
        self.records: list[Record] = []
        self.steps = Counter[str]()
        self.bytes = 0
        self.outcomes = Counter[bool | None]()

    def write(self, writer: StoreWriter) -> None:
        origins: dict[str, list[Record]] = {}
        spellings: dict[str, str] = {}
        with ExitStack() as stack:
            report = None
            for done, source in enumerate(self.inputs):
                self.readings.append(reading := Reading(self.options, self.cameras, self.order or self.standard.order))
                tasks, stamps = [], source.stamps()
                for task, recorded in source.episodes(reading):
                    episode = self.standard.conformed(source, reading, recorded)
                    # Where users type the names, `Lift` beside `lift` is a slip more often than a second task.
                    if task not in self.steps and not FORMATS[source.format].is_folder:
                        other = spellings.setdefault(plain(task).rstrip("."), task)
                        if other != task:
                            raise source.fault(
                                f"the tasks {other!r} and {task!r} differ only in spelling; "
                                "use one spelling if they are the same task, or distinct names if they are not"
                            )
                    rows = reading.expected_rows if len(self.inputs) == 1 else 0
                    report = report or stack.enter_context(progress("Converting", rows or len(self.inputs)))
                    with source.faults():
                        writer.add(task, episode)
                    inner = reading.within and f"{source.called or source.name}/{reading.within}"
                    tasks.append((task, inner or source.called))
                    self.outcomes[episode.success] += 1
                    self.steps[task] += len(episode)
                    self.bytes += episode.memory
                    report(self.steps.total() if rows else done)
                if rate := reading.options.rate or (self.standard.rate if reading.stated.get("rate") else None):
                    reading.stated["rate"] = rate
                digest = source.digest_if_readable(self.cameras)
                self.records.append(_record(source, digest if source.stamps() == stamps else "", reading, len(tasks)))
                parts = {
                    called: replace(self.records[-1], called=called or None) for called in {each for _, each in tasks}
                }
                for task, called in tasks:
                    origins.setdefault(task, []).append(parts[called])
        self.standard.check_units()
        writer.observation_names, writer.action_names = self.standard.observation_names, self.standard.action_names
        writer.provenance = provenance_of(origins, given_options(self.options), writer.archives.written)

    def screening_lines(self, store: Path, latest: Mapping[str, int] | None = None) -> list[str]:
        if self.bytes > MOST_COMPARED_BYTES:
            return ["The episodes are too many to compare here; `dpdt inspect` and training do"]
        return [one_line(f"warning: {each}") for each in Screened(Store(store), latest=latest).warnings()]

    def lines(self, *, stored: bool = True) -> list[str]:
        readings, steps = self.readings, self.steps
        endings = sum((reading.endings for reading in readings), Counter[str]())
        formats = ", ".join(dict.fromkeys(source.format for source in self.inputs))
        tails = [
            f"{source.name} ({counted(reading.tail_rows, 'row')})"
            for source, reading in zip(self.inputs, readings, strict=True)
            if reading.tail_rows
        ]
        rows, trimmed = sum(reading.rows for reading in readings), sum(reading.trimmed for reading in readings)
        size = f"{counted(steps.total(), 'step')} in {counted(endings.total(), 'episode')}"
        outcomes = ", ".join(f"{count:,} {word}" for key, word in OUTCOMES.items() if (count := self.outcomes[key]))
        lines = [
            f"Read {counted(rows, 'row')} from {counted(len(self.inputs), 'source')} ({formats})",
            *([f"Stored {size}, with {self.standard.layout}"] if stored else []),
            f"{counted(len(steps), 'task')}: {listed(sorted(steps, key=natural_order))}",
            "Episodes end: " + "; ".join(f"{count:,} {cause}" for cause, count in endings.most_common()),
            *([f"Outcomes: {outcomes}"] if self.outcomes.keys() - {None} else []),
            *([f"Kept an unfinished tail as a truncated episode: {listed(tails)}"] if tails else []),
            *([f"Trimmed {counted(trimmed, 'still step')} from the starts of episodes"] if trimmed else []),
            *{note: None for reading in readings for note in reading.notes},
        ]
        problems = [
            *(f"Skipped {each}" for each in self.skipped),
            *(f"warning: {each}" for each in notices(self.records)),
        ]
        return list(map(one_line, [*(lines if readings else []), *problems]))


def given_options(options: ReadOptions) -> dict[str, object]:
    return options.model_dump(mode="json", exclude_defaults=True)


def _record(source: Input, digest: str, reading: Reading, episodes: int) -> Record:
    stated = dict(reading.stated)
    if source.format in ("d4rl", "prompt_dt") and (returns := d4rl.reference_returns(source.path.stem)):
        stated["reference_returns"] = returns
    faults = [[fault.problem, fault.remedy, listed(places, MOST_PLACES)] for fault, places in reading.faults.items()]
    return Record(source.name, digest, source.format, episodes, given_options(reading.options), stated, faults)


def not_read(names: Sequence[str]) -> list[str]:
    return [one_line(f"Not data, so not read: {listed(names)}")] if names else []


@contextmanager
def resumable_archives(
    destination: Path, options: ReadOptions, resume: Path | None = None, known: Mapping[str, Path] | None = None
) -> Iterator[ArchiveWriter]:
    """Yields an archive writer whose finished work survives a kill or full disk, in `resume` or beside the store."""
    cache = resume or destination.with_name(f".{destination.name}.frames")
    try:
        yield ArchiveWriter(cache, options.image_size, known or {})
    except DpdtError:
        shutil.rmtree(cache, ignore_errors=True)
        raise
    shutil.rmtree(cache, ignore_errors=True)


def convert(
    source: Path | Sequence[Path],
    destination: Path,
    options: ReadOptions,
    *,
    overwrite: bool = False,
    cameras: Sequence[str] | None = None,
    resume: Path | None = None,
    order: Sequence[str] = (),
    weights: Sequence[float] = (),
    compares: bool = False,
) -> list[str]:
    """Writes the store and returns lines that say what was read. Named columns follow `order` if it lists them."""
    sources = [source] if isinstance(source, Path) else list(source)
    with (
        resumable_archives(destination, options, resume) as archives,
        create_store(destination, overwrite=overwrite, archives=archives) as writer,
    ):
        inputs, not_data = find_inputs(sources, destination, weights)
        conversion = Conversion(inputs, options, cameras, order=order)
        conversion.write(writer)
        if len(sources) == 1 and is_store(sources[0]):
            writer.provenance = Store(sources[0]).provenance
            if given := given_options(options):
                # Its episodes are no longer as their files gave them.
                writer.provenance["options"] = writer.provenance.get("options", {}) | given
                writer.provenance.pop("origins", None)
        else:
            writer.sort_tasks(natural_order)
    compared = conversion.screening_lines(destination) if compares else []
    return [*conversion.lines(), *compared, *not_read(not_data)]


@contextmanager
def opened(
    source: Path, options: ReadOptions, cameras: Sequence[str] | None = None, order: Sequence[str] = ()
) -> Iterator[tuple[Store, list[str]]]:
    """Converts any readable path to a temporary store, and yields it with the lines that say what was read."""
    with temporary_folder() as scratch:
        lines = convert(source, scratch / "data.zarr", options, cameras=cameras, order=order)
        yield Store(scratch / "data.zarr"), lines


@contextmanager
def converted(
    source: Path,
    options: ReadOptions,
    observation_names: Sequence[str],
    action_names: Sequence[str],
    cameras: Sequence[str],
) -> Iterator[tuple[Store, list[str]]]:
    """Opens the source as `opened` does, with its dimensions in the order of a policy that has these names."""
    with opened(source, options, cameras, [*observation_names, *action_names]) as (store, lines):
        for trained, given in ((observation_names, store.observation_names), (action_names, store.action_names)):
            if given != list(trained) and sorted(given) == sorted(trained):
                raise DpdtError(f"{source} has its columns in another order than training did: {', '.join(trained)}")
        yield store, lines


def only_task(source: Path, store: Store) -> list[Episode]:
    if len(store.tasks) > 1:
        raise DpdtError(f"{source} holds {len(store.tasks)} tasks; give one task's files, or join them with --task")
    return list(store.load(store.tasks[0]))
