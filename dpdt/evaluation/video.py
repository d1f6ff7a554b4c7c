"""Writes an episode as a video, with no need for a screen."""

from pathlib import Path
from typing import TYPE_CHECKING

from dpdt.errors import DpdtError
from dpdt.files import atomic

if TYPE_CHECKING:
    import numpy as np


def write_video(destination: Path, frames: "list[np.ndarray]", fps: float, *, overwrite: bool = False) -> None:
    try:
        import imageio.v3 as imageio
    except ImportError as error:
        raise DpdtError("recording needs the video extra: pip install '.[video]' in the dpdt checkout") from error
    suffix = destination.suffix.lower()
    pace = {"duration": 1000 / fps, "loop": 0} if suffix == ".gif" else {"fps": fps}
    with atomic(destination, overwrite=overwrite) as draft:
        imageio.imwrite(draft, frames, extension=suffix, **pace)  # type: ignore[call-overload, unused-ignore]
