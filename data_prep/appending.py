"""Adds a source's new episodes to a store, and updates the episodes that the store already has.

Only new or changed files are parsed, once, into a temporary store. The temporary store is then
merged with the old store, one task at a time.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock

from data_prep.convert import Conversion, convert, given_options, not_read, resumable_archives
from data_prep.formats.dpdt_store import OPTIONS, STATED, given_names
from data_prep.inputs import Input, find_inputs
from data_prep.provenance import Origins, Record, origins_of, provenance_of, records_in
from data_prep.standard import Standard
from data_prep.text import counted, listed, natural_order, one_line
from dpdt.config.schema import ReadOptions
from dpdt.data.columns import MARKS
from dpdt.data.episodes import Episode
from dpdt.data.frame_archive import FrameArchive
from dpdt.data.reading import Store
from dpdt.data.store import Layout, create_store, is_store
from dpdt.errors import DpdtError
from dpdt.files import clear_leftovers, scratch_in

# These change neither which episodes a file gives nor their tasks.
HARMLESS_OPTIONS = {"format", "skip_bad", "success_key"}
# New episodes are compared with at least this many of the latest, so that the cost does not grow with the store.
COMPARED = 48


def append(
    source: Path | Sequence[Path],
    destination: Path,
    options: ReadOptions,
    *,
    cameras: Sequence[str] | None = None,
    prune: bool = False,
    weights: Sequence[float] = (),
) -> list[str]:
    """Appends the source's new episodes to the store, and returns lines that say what was read and done.

    Unset options, and `cameras=None`, follow the store. With `prune`, the store becomes what the source holds now.
    """
    destination = destination.resolve() if destination.is_symlink() else destination
    # Of two appends at once, the later would otherwise lose the earlier's episodes.
    with FileLock(destination.with_name(f".{destination.name}.lock")):
        clear_leftovers(destination.parent)
        if not destination.exists():
            return convert(source, destination, options, cameras=cameras, weights=weights, compares=True)
        inputs, not_data = find_inputs([source] if isinstance(source, Path) else source, destination, weights)
        old = Store(destination)
        return [*not_read(not_data), *_Append(old, inputs, options, cameras, prune).run()]


def _flags(options: dict[str, Any], keys: set[str]) -> str:
    flags = {f"--{key.replace('_', '-')}": options.get(key) for key in sorted(keys)}
    return ", ".join(f"no {flag}" if value is None else f"{flag} {value}" for flag, value in flags.items())


def _archives_by_version(store: Store) -> dict[str, Path]:
    """Returns the store's frame archives by source version, so that unchanged images are not encoded again."""
    paths = {a.path.stem: a.path for task in store.tasks for each in store.archives(task).values() for a in each}
    return {version: paths[name] for version, name in store.provenance.get("images", {}).items() if name in paths}


def _updated(stored: Episode, offered: Episode) -> Episode:
    """Returns the offered episode, with any outcome, final state or extra column that only the stored copy has."""
    success = stored.success if offered.success is None else offered.success
    final = stored.final_observation if offered.final_observation is None else offered.final_observation
    return replace(offered, success=success, final_observation=final, extras={**stored.extras, **offered.extras})


def _numbers(episode: Episode) -> bytes:
    """Returns a digest of the states, actions and rewards, since two tasks may differ only in their rewards."""
    return sha256(episode.digest() + (b"" if episode.rewards is None else episode.rewards.tobytes())).digest()


def _content(episode: Episode) -> object:
    """Returns everything that may differ between two episodes with the same states and actions."""
    columns = {name: rows.tobytes() for name, rows in episode.columns.items() if name not in MARKS or rows.any()}
    images = {name: each.read.path.name for name, each in episode.images.items() if isinstance(each.read, FrameArchive)}
    return columns, images, episode.success, episode.terminated


@dataclass
class _Entry:
    episode: Episode
    origin: Record | None
    # Whether the source still holds it.
    is_offered: bool
    is_new: bool = False


class _Append:
    def __init__(
        self, old: Store, inputs: list[Input], options: ReadOptions, cameras: Sequence[str] | None, prune: bool
    ) -> None:
        self.old, self.inputs, self.prune = old, inputs, prune
        self.cameras = list(old.cameras) if cameras is None else cameras
        self.origins = origins_of(old)
        held = records_in(self.origins)
        counts = Counter(record.digest for records in self.origins.values() for record in records if record)
        whole = {record.digest: record for record in held if counts[record.digest] == record.episodes and record.digest}
        known = {e.name: whole[digest] for e in inputs if (digest := e.digest_if_readable(self.cameras)) in whole}
        inherited = self._inherited(known)
        self.options = ReadOptions(**inherited | options.model_dump(exclude_unset=True))
        given = given_options(self.options)
        changed = {key for key in {*given, *inherited} if given.get(key) != inherited.get(key)}
        if not prune and self._would_clash(changed - HARMLESS_OPTIONS, known):
            raise DpdtError(
                one_line(
                    f"{old.path} was made with {_flags(inherited, changed)}, not {_flags(given, changed)}; "
                    "leave that out, or read the source anew with --prune"
                )
            )
        # By name, the inputs that need no parsing.
        self.unchanged = known if changed <= {"skip_bad"} and set(self.cameras) == set(old.cameras) else {}
        self.images = _archives_by_version(old)
        self.counts = Counter[str]()
        self.latest: dict[str, int] = {}
        # The origins of the episodes that the source no longer holds.
        self.left: dict[Record | None, None] = {}

    def _inherited(self, known: dict[str, Record]) -> dict[str, Any]:
        """Returns the options that these files were last read with, since each source of a store has its own."""
        names = {each.name for each in self.inputs}
        records = [*known.values(), *(record for record in records_in(self.origins) if record.name in names)]
        options = records[0].options if records else self.old.provenance.get("options", {})
        are_stores = all(is_store(each.path) for each in self.inputs)
        return {key: value for key, value in options.items() if key in OPTIONS or not are_stores}

    def _would_clash(self, changed: set[str], known: dict[str, Record]) -> bool:
        """Returns whether the changed options would mix image sizes, or store a file's steps in a second way."""
        if "image_size" in changed and self.old.cameras:
            return True
        # Another source may use the same file names for another task.
        has_namesakes = bool({each.name for each in self.inputs} & set(self.old.provenance.get("files", ())))
        return bool(changed and known) or (bool(changed - {"task"}) and has_namesakes)

    def _standard(self) -> Standard:
        old = self.old
        shapes = tuple((name, tuple(row)) for name, row in old.columns.items() if name not in MARKS)
        # Where every episode is read anew, columns and cameras may come and go.
        layout = None if self.prune and not self.unchanged else Layout(shapes, tuple(old.cameras))
        return Standard(str(old.path), layout, *given_names(old), old.provenance.get("rate"))

    def _is_gone(self, origin: Record | None) -> bool:
        """Returns whether the file that gave this record has changed or is no longer among the inputs."""
        return not (origin and origin.name in self.unchanged and self.unchanged[origin.name].digest == origin.digest)

    def run(self) -> list[str]:
        old, fresh = self.old, [each for each in self.inputs if each.name not in self.unchanged]
        conversion = Conversion(fresh, self.options, self.cameras, self._standard())
        with (
            scratch_in(old.path.parent) as scratch,
            resumable_archives(old.path, self.options, known=self.images) as writing,
        ):
            if conversion.inputs:
                with create_store(scratch / "new.zarr", archives=writing) as writer:
                    conversion.write(writer)
                self._merge(Store(scratch / "new.zarr"))
            else:
                self.left = {each: None for records in self.origins.values() for each in records if self._is_gone(each)}
                if self.prune and self.left:
                    self._merge(None)
        skipped = [f"Passed over {counted(len(self.unchanged), 'unchanged source')}"] if self.unchanged else []
        screened = conversion.screening_lines(old.path, self.latest) if self.latest else []
        return [*conversion.lines(stored=False), *skipped, *screened, *self._warnings(), self._result()]

    def _merged(self, task: str, new: Store | None, origins: Origins) -> list[_Entry]:
        """Returns the task's old episodes in order, then its new ones. Episodes match by states and actions."""
        stored = zip(self.old.load(task), self.origins[task], strict=True) if task in self.origins else ()
        entries = [_Entry(episode, origin, not self._is_gone(origin)) for episode, origin in stored]
        waiting: dict[bytes, list[_Entry]] = {}
        for entry in reversed(entries):
            if not entry.is_offered:
                waiting.setdefault(entry.episode.digest(), []).append(entry)
        for episode, origin in zip(new.load(task), origins[task], strict=True) if new and task in origins else ():
            if matches := waiting.get(episode.digest()):
                entry = matches.pop()
                current = episode if self.prune else _updated(entry.episode, episode)
                self.counts["updated"] += _content(current) != _content(entry.episode)
                entry.episode, entry.origin, entry.is_offered = current, origin, True
            else:
                entries.append(_Entry(episode, origin, is_offered=True, is_new=True))
                self.counts["added"] += 1
        return entries

    def _merge(self, new: Store | None) -> None:
        old, offered = self.old, origins_of(new) if new else {}
        origins: dict[str, list[Record | None]] = {}
        added: dict[bytes, str] = {}
        lacking: dict[bytes, str] = {}
        with create_store(old.path, overwrite=True) as writer:
            for task in sorted({*old.tasks, *offered}, key=natural_order):
                entries = self._merged(task, new, offered)
                if count := sum(entry.is_new for entry in entries):
                    self.latest[task] = max(COMPARED, 4 * count)
                for entry in entries:
                    if not entry.is_offered:
                        self.left[entry.origin] = None
                        self.counts["dropped"] += self.prune
                    if entry.is_new or not entry.is_offered:
                        (added if entry.is_new else lacking)[_numbers(entry.episode)] = task
                    if entry.is_offered or not self.prune:
                        writer.add(task, entry.episode)
                        origins.setdefault(task, []).append(entry.origin)
            if not self.prune and (moved := next((key for key in added if key in lacking), None)):
                raise DpdtError(
                    one_line(
                        f"{old.path} has episodes of {added[moved]!r} already, under the task {lacking[moved]!r}; "
                        "give that as --task, or read the source anew with --prune"
                    )
                )
            named = new if new and self.prune and not self.unchanged else old
            writer.observation_names, writer.action_names = named.observation_names, named.action_names
            writer.provenance = self._provenance(origins, new)

    def _provenance(self, origins: Origins, new: Store | None) -> dict[str, Any]:
        earlier = self.old.provenance
        options = given_options(self.options) if self.prune else earlier.get("options", {})
        images = {version: path.stem for version, path in self.images.items()}
        images |= new.provenance.get("images", {}) if new else {}
        provenance = provenance_of(origins, options, images)
        if self.prune:
            return provenance
        if None not in self.left and "inputs" in earlier:
            return {key: value for key, value in earlier.items() if key not in (*STATED, "notices")} | provenance
        # The earlier provenance still holds for the episodes that have no record.
        for part in ("files", "formats", "notices"):
            provenance[part] = list(dict.fromkeys([*earlier.get(part, ()), *provenance.get(part, ())]))
        return earlier | provenance

    def _warnings(self) -> list[str]:
        present = {each.name for each in self.inputs}
        names = dict.fromkeys(record.name for record in self.left if record)
        found = {
            "files have changed": [name for name in names if name in present],
            "files are not in the source": [name for name in names if name not in present],
        }
        fate = "were dropped" if self.prune else "stay in the store; --prune drops them"
        return [
            one_line(f"warning: {what}: {listed(files)}; their earlier episodes {fate}")
            for what, files in found.items()
            if files
        ]

    def _result(self) -> str:
        counts = self.counts
        total = sum(map(len, self.origins.values())) + counts["added"] - counts["dropped"]
        if not counts.total():
            return f"Nothing is new; the store holds {counted(total, 'episode')}"
        others = "".join(f" and {what} {counts[what]:,}" for what in ("updated", "dropped") if counts[what])
        return f"Appended {counted(counts['added'], 'episode')}{others}; the store holds {total:,}"
