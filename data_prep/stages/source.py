"""Writes the digest of one source in `data.more`. dvc.yaml can list many paths only with a stage for each."""

import sys
from pathlib import Path

from data_prep.inputs import Input
from dpdt.errors import exit_on_error
from dpdt.files import read_json, write_text
from dpdt.stages.layout import SOURCE_PATHS


def main() -> None:
    with exit_on_error():
        name = sys.argv[1]
        source = Input(Path(read_json(SOURCE_PATHS)[name]), name, name)
        write_text(SOURCE_PATHS.with_name(f"{name}.digest"), source.digest(None))


if __name__ == "__main__":
    main()
