"""Does the data stage's work when `data.source` holds files."""

from pathlib import Path

from data_prep.convert import convert
from data_prep.text import with_keys
from dpdt.data.reading import Store
from dpdt.data.screening.screened import save_findings
from dpdt.errors import DpdtError
from dpdt.experiment.plans import Conversion
from dpdt.progress import say
from dpdt.stages.layout import TRAIN_STORE


def convert_source(plan: Conversion, folder: Path, resume: Path) -> None:
    sources = [Path(plan.source), *(Path(each.path) for each in plan.more.values())]

    def listing() -> dict[Path, tuple[int, int]]:
        paths = [path for source in sources for path in source.rglob("[!.]*")]
        if link := next((path for path in paths if path.is_symlink() and path.is_dir()), None):
            raise DpdtError(
                f"{link} is a link to a folder, in which DVC would miss every change; "
                "name that folder in data.source or data.more instead"
            )
        return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in (*sources, *paths) if path.is_file()}

    before, weights = listing(), [1, *(each.weight for each in plan.more.values())]
    store, frames = folder / TRAIN_STORE.name, resume / "frames"
    try:
        lines = convert(sources, store, plan.read, cameras=plan.cameras, resume=frames, weights=weights)
    except DpdtError as error:
        raise DpdtError(with_keys(str(error))) from error
    say(with_keys("\n".join(lines)))
    if listing() != before:
        raise DpdtError(
            f"the files in {', '.join(map(str, sources))} changed while they were read; run `dvc repro` again"
        )
    save_findings(Store(store))
