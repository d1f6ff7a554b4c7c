"""Follows a page of the manual, as a reader would."""

import re
import runpy

from ruamel.yaml import YAML

from tests.toy import ROOT


def blocks(page):
    """(language, file, text) of each fenced block."""
    return re.findall(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def controller_of(path, **options):
    """The controller that `dpdt export` wrote beside this ONNX file."""
    return runpy.run_path(path.with_name(f"{path.stem}_controller.py"))["Controller"](path, **options)


def merge(into, values):
    for key, value in values.items():
        if isinstance(value, dict) and isinstance(into.get(key), dict):
            merge(into[key], value)
        else:
            into[key] = value


def follow(page, project):
    """Write each named file, and yield what each shell block printed."""
    for language, file, text in blocks(page):
        if file == "params.yaml":
            params = YAML().load(project / file)
            merge(params, YAML().load(text))
            YAML().dump(params, project / file)
        elif file:
            (project / file).write_text(text)
        elif language == "sh":
            yield project.run("bash", "-ec", text)
