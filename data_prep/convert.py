"""A user's files to one store."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from data_prep.source import Source
from data_prep.text import natural_order
from dpdt.config.schema import ReadOptions
from dpdt.data.episodes import Episode
from dpdt.data.frame_archive import ArchiveWriter
from dpdt.data.reading import Store
from dpdt.data.store import StoreWriter, create_store, is_store
from dpdt.errors import DpdtError


@contextmanager
def resumable_store(
    sources: Sequence[Path], destination: Path, options: ReadOptions, *, overwrite: bool, resume: Path | None = None
) -> Iterator[StoreWriter]:
    """Finished pictures outlast a kill or a full disk, in `resume` or else beside the store."""
    if any(destination.resolve() in source.resolve().parents for source in sources):
        raise DpdtError(f"{destination} holds the source, so it cannot be the store; choose another path")
    cache = resume or destination.with_name(f".{destination.name}.frames")
    try:
        with create_store(destination, overwrite=overwrite) as writer:
            writer.reels = ArchiveWriter(cache, options.image_size)
            yield writer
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
) -> list[str]:
    """Write the store, and return the lines that say what was read and decided."""
    sources = [source] if isinstance(source, Path) else list(source)
    if not sources:
        raise DpdtError("there is nothing to read; give a file or a folder")
    with resumable_store(sources, destination, options, overwrite=overwrite, resume=resume) as writer:
        opened = Source(sources, destination, options, cameras)
        account = opened.read(writer.add)
        writer.observation_names = account.standard.observation_names
        writer.action_names = account.standard.action_names
        if len(sources) == 1 and is_store(sources[0]):
            writer.provenance = Store(sources[0]).provenance
        else:
            writer.provenance = opened.provenance(account)
            writer.sort_tasks(natural_order)
    return opened.lines(account)


@contextmanager
def converted(
    source: Path,
    options: ReadOptions,
    observation_names: Sequence[str],
    action_names: Sequence[str],
    cameras: Sequence[str],
) -> Iterator[tuple[Store, list[str]]]:
    """A passing store for a policy whose dimensions have these names, and the lines that say what was read."""
    with tempfile.TemporaryDirectory() as scratch:
        lines = convert(source, Path(scratch) / "data.zarr", options, cameras=cameras)
        store = Store(Path(scratch) / "data.zarr")
        for trained, given in ((observation_names, store.observation_names), (action_names, store.action_names)):
            if given != list(trained) and sorted(given) == sorted(trained):
                raise DpdtError(f"{source} has its columns in another order than training did: {', '.join(trained)}")
        yield store, lines


def only_task(source: Path, store: Store) -> list[Episode]:
    if len(store.tasks) > 1:
        raise DpdtError(f"{source} holds {len(store.tasks)} tasks; give one task's files, or join them with --task")
    return list(store.load(store.tasks[0]))
