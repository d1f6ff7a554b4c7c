"""Reads and edits YAML as DVC does (YAML 1.2, where `1e-4` is a number), within size limits."""

import copy
import io
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from dpdt.errors import DpdtError, nearest_choice
from dpdt.files import write_text
from dpdt.limits import YAML_BYTES, YAML_DEPTH, YAML_NODES, check_limit


def _check_expansion(path: Path, content: bytes) -> None:
    """Refuses YAML that is too deep or has too many nodes once aliases are expanded, before anything is built."""
    total, anchored = 0, {}
    open_nodes: list[tuple[str | None, int]] = []
    for event in YAML(typ="safe", pure=True).parse(content):
        if isinstance(event, events.CollectionStartEvent):
            open_nodes.append((event.anchor, total))
            check_limit(f"the nesting of {path}", len(open_nodes), YAML_DEPTH)
        elif isinstance(event, events.CollectionEndEvent):
            anchor, began = open_nodes.pop()
            anchored[anchor] = total - began
        elif isinstance(event, events.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_nodes):
                raise DpdtError(f"in {path}, *{event.anchor} refers to itself")
            total += anchored.get(event.anchor, 0)
        total += 1
        check_limit(f"the number of values in {path}", total, YAML_NODES)


@lru_cache(maxsize=32)
def _plain(path: Path, content: bytes) -> Any:
    """Parses a file once for each content, since the parser is pure Python and one run reads params.yaml often."""
    _check_expansion(path, content)
    return YAML(typ="safe", pure=True).load(content)


def read_yaml(path: Path, *, keep_comments: bool = False) -> dict[str, Any]:
    check_limit(f"the size in bytes of {path}", path.stat().st_size, YAML_BYTES)
    content = path.read_bytes()
    try:
        if keep_comments:
            _check_expansion(path, content)
            reader = YAML(pure=True)
            reader.preserve_quotes = True
            document = reader.load(content)
        else:
            document = copy.deepcopy(_plain(path, content))
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = " ".join(str(getattr(error, "problem", None) or error).split())
        raise DpdtError(f"{path}{f', line {mark.line + 1}' if mark else ''} is not valid YAML: {cause}") from error
    if not isinstance(document, dict):
        raise DpdtError(f"{path} must hold `key: value` lines")
    return document


def set_values(document: dict[str, Any], values: Mapping[str, Any], *, create: bool = False) -> None:
    """Sets dotted keys. Without `create` they must exist already, as with `dvc exp run -S`."""
    for key, value in values.items():
        group: Any = document
        for part in key.split("."):
            if create and isinstance(group, dict) and group.get(part) is None:
                group[part] = {}
            if not isinstance(group, dict) or part not in group:
                raise DpdtError(f"there is no params key {key}; {nearest_choice(key, flatten(document))}")
            parent, group = group, group[part]
        parent[part] = value


def flatten(document: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in document.items():
        nested = isinstance(value, Mapping) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def yaml_text(document: dict[str, Any]) -> str:
    writer, text = YAML(), io.StringIO()
    writer.width = 200
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.representer.add_representer(type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", "null"))
    writer.dump(document, text)
    return text.getvalue()


def edit_yaml(path: Path, values: Mapping[str, Any], *, create: bool = False) -> None:
    """Rewrites dotted keys in the file, keeping its comments."""
    document = read_yaml(path, keep_comments=True)
    set_values(document, values, create=create)
    write_text(path, yaml_text(document))


def assignment(text: str, template: str = "{}") -> tuple[str, Any]:
    """Parses KEY=VALUE, and reads the value as YAML."""
    key, equals, value = text.partition("=")
    if not equals:
        raise DpdtError(f"{text!r} should be KEY=VALUE")
    try:
        return key.strip(), YAML(typ="safe", pure=True).load(template.format(value))
    except (YAMLError, ValueError, RecursionError) as error:
        raise DpdtError(f"the value in {text!r:.80} is not valid YAML; put text in quotes") from error
