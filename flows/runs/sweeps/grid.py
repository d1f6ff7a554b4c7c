"""Reads a sweep file into the overrides of its cells."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from dpdt.config.base import Settings, spelled_plainly, validated
from dpdt.config.yaml_file import assignment, flatten, read_yaml
from dpdt.errors import DpdtError, nearest_choice
from dpdt.files import json_digest
from dpdt.limits import SWEEP_CELLS, check_limit
from flows.runs.overrides import Overrides, checked, overridden, value_at

GRIDS = Path(__file__).parent / "grids"
Group = Annotated[dict[str, Any], BeforeValidator(lambda group: {} if group is None else group)]


class SweepFile(Settings):
    set: Group = Field(default_factory=dict)
    grid: Group = Field(default_factory=dict)
    cells: Annotated[tuple[Group, ...], Field(min_length=1)] = ({},)


def sweep_file(name: str) -> Path:
    named = {path.stem: path for path in sorted(GRIDS.glob("*.yaml"))}
    if Path(name).is_file():
        return Path(name)
    if spelled_plainly(name) not in named:
        raise DpdtError(f"{name} is neither a file nor a named sweep; {nearest_choice(name, named)}")
    return named[spelled_plainly(name)]


def _product(sweep: SweepFile, params: Mapping[str, Any]) -> list[Overrides]:
    axes = flatten(sweep.grid)
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise DpdtError(f"grid.{key} should list its values in brackets, or move under `set`")
    check_limit("the number of cells", len(sweep.cells) * math.prod(map(len, axes.values())), SWEEP_CELLS)
    common, cells = checked(sweep.set, params), [checked(cell, params) for cell in sweep.cells]
    if twice := [key for key in axes if any(key in others for others in (common, *cells))]:
        raise DpdtError(f"{twice[0]} is in the grid, so `set` and `cells` cannot give it too")
    points = [checked(dict(zip(axes, values, strict=True)), params) for values in itertools.product(*axes.values())]
    return [common | cell | point for cell in cells for point in points]


def _holds(value: Any, wanted: list[Any]) -> bool:
    plain = [spelled_plainly(each) for each in wanted]
    return any(spelled_plainly(each) in plain for each in [value, *(value if isinstance(value, list) else ())])


def read_cells(path: Path, params: Mapping[str, Any], extra: Overrides, only: Sequence[str]) -> list[Overrides]:
    """Returns each cell's overrides. `only` chooses among the file's cells, and `extra` then overrides their values."""
    document = read_yaml(path)
    try:
        cells = _product(validated(SweepFile, document), params)
    except DpdtError as error:
        raise DpdtError(f"{path}: {error}") from error
    for condition in only:
        key, wanted = assignment(condition, "[{}]")
        values = [value_at(overridden(params, cell), key) for cell in cells]
        cells = [cell for cell, value in zip(cells, values, strict=True) if _holds(value, wanted)]
        if not cells:
            raise DpdtError(
                f"no cell has {condition}; they have {', '.join(list(dict.fromkeys(map(str, values)))[:20])}"
            )
    added = checked(extra, params)
    return list({json_digest(cell | added): cell | added for cell in cells}.values())
