"""docs/formats.md is run as a reader would run it, and its tables are held to the code."""

import re
import shlex
import sys
from pathlib import Path, PurePath

import pytest

from data_prep.formats import FORMATS, fields
from data_prep.inputs import task_of
from flows.cli import main

PAGE = (Path(__file__).parents[2] / "docs/formats.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_examples_run_and_print_what_is_shown(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    blocks = re.findall(r"```(console|python)\n(.*?)```", PAGE, re.DOTALL)
    assert {language for language, _ in blocks} == {"console", "python"}
    for language, block in blocks:
        if language == "python":
            exec(block, {})
            continue
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            line, shown = step.split("\n", 1)
            command = shlex.split(line)
            if command[0] == "cat":
                Path(command[1]).parent.mkdir(parents=True, exist_ok=True)
                Path(command[1]).write_text(shown)
                continue
            monkeypatch.setattr(sys, "argv", command)
            with pytest.raises(SystemExit) as stopped:
                main()
            printed, fails = capsys.readouterr(), shown.startswith("error")
            assert stopped.value.code == fails
            if shown:
                assert (printed.err if fails else printed.out).split() == shown.split()


def test_the_table_of_task_names():
    rows = re.findall(r"^\| `(\S+\.csv)` \| `(\S+)` \|$", PAGE, re.MULTILINE)
    assert rows and [task_of(PurePath(path), "logs") for path, _ in rows] == [task for _, task in rows]


def test_every_format_and_usual_field_name_is_listed():
    assert all(f"\n| `{name}` |" in PAGE for name in FORMATS)
    for names in (
        fields.STATE,
        fields.ACTION,
        fields.REWARD,
        fields.TERMINATED,
        fields.TRUNCATED,
        fields.EPISODE,
        fields.SUCCESS,
        fields.INTERVENTION,
    ):
        assert ", ".join(f"`{name}`" for name in names) in PAGE
