"""What is declared agrees with what is there."""

import inspect
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

import dpdt
from dpdt.stages.code import imported_names
from tests.toy import ROOT
from tools import command_page

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def plain(requirement):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0].lower())


@pytest.mark.slow
def test_every_import_is_declared_and_every_dependency_imported():
    ours, homes = {"dpdt", "data_prep", "flows"}, packages_distributions()
    modules = {
        name.partition(".")[0] for top in ours for file in (ROOT / top).rglob("*.py") for name in imported_names(file)
    }
    imported = [set(map(plain, homes[module])) for module in modules - ours - sys.stdlib_module_names]
    required = set(map(plain, PROJECT["dependencies"]))
    extras = {
        plain(each) for name, listed in PROJECT["optional-dependencies"].items() if name != "dev" for each in listed
    }
    assert [names for names in imported if not names & (required | extras)] == []
    assert required - set().union(*imported) == set()


def test_the_manual_states_the_supported_pythons():
    low, high = re.fullmatch(r">=3\.(\d+),<3\.(\d+)", PROJECT["requires-python"]).groups()
    for page in ("README.md", "docs/install.md"):
        assert f"Python 3.{low} to 3.{int(high) - 1}" in (ROOT / page).read_text()


def test_the_command_reference_is_what_the_command_says():
    assert (ROOT / "docs/commands.md").read_text() == command_page.page(), "run python -m tools.command_page"


def signature_text(function):
    """Returns the signature as the manual writes it: with no types, and with its strings in double quotes."""
    listed = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in listed])).replace("'", '"')


def test_the_manuals_signatures_are_those_of_the_code():
    assert f"`dpdt.train{signature_text(dpdt.train)}`" in (ROOT / "docs/your-own-data.md").read_text()
    calls = re.findall(r"^\| `(dpdt|agent)\.(\w+)(\(.*?\))`", (ROOT / "docs/policy.md").read_text(), re.MULTILINE)
    assert len(calls) > 5
    for owner, name, written in calls:
        assert written == signature_text(getattr(dpdt if owner == "dpdt" else dpdt.Agent, name)), name


def test_no_file_is_over_a_megabyte():
    files = [file for folder in ("docs", "tests") for file in (ROOT / folder).rglob("*") if file.is_file()]
    assert [file for file in files if file.stat().st_size > 10**6] == []
