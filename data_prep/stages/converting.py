"""The data stage's work where `data.source` holds files."""

from pathlib import Path

from data_prep.convert import convert
from dpdt.errors import DpdtError
from dpdt.experiment.plans import Conversion
from dpdt.progress import say
from dpdt.stages.layout import TRAIN_STORE


def convert_source(plan: Conversion, folder: Path, resume: Path) -> None:
    source = Path(plan.source)

    def listing() -> dict[Path, tuple[int, int]]:
        files = [path for path in (source, *source.rglob("*")) if path.is_file()]
        return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}

    before = listing()
    for decision in convert(
        source, folder / TRAIN_STORE.name, plan.read, cameras=plan.cameras, resume=resume / "frames"
    ):
        say(decision)
    if listing() != before:
        raise DpdtError(f"the files in {source} changed while they were read; run `dvc repro` again")
