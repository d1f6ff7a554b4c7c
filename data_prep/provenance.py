"""Records the files that a store came from, for its notices and so that an append can skip unchanged files."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from dpdt.data.reading import Store
from dpdt.data.robot import INTEGER_ACTIONS

MOST_FILES = 4


@dataclass(frozen=True, eq=False)
class Record:
    """Describes one file or dataset folder as it was when read. A store or recording has a record per file in it."""

    name: str
    # The digest of its name and bytes. Empty if it changed while it was read.
    digest: str
    format: str
    episodes: int
    options: dict[str, Any] = field(default_factory=dict)
    # As in `Reading`.
    stated: dict[str, Any] = field(default_factory=dict)
    # Each is a problem, its remedy and its places.
    faults: list[list[str]] = field(default_factory=list)
    # What its episodes are called, if not by `name`.
    called: str | None = None


# By task, where each episode came from; None where the store does not say.
Origins = Mapping[str, Sequence[Record | None]]


def records_in(origins: Origins) -> Counter[Record]:
    return Counter(record for records in origins.values() for record in records if record)


def origins_of(store: Store) -> Origins:
    records = [Record(**fields) for fields in store.provenance.get("inputs", ())]
    return {task: [None if index is None else records[index] for index in store.origins(task)] for task in store.tasks}


def notices(records: Iterable[Record]) -> list[str]:
    """Returns one notice for each kind of fault, however many files and episodes have it."""
    found: dict[tuple[str, str], list[str]] = {}
    for record in {(record.name, record.digest): record for record in records}.values():
        for problem, remedy, places in record.faults:
            found.setdefault((problem, remedy), []).append(f"{record.name} ({places})")
    lines = []
    for (problem, remedy), files in found.items():
        more = f" and {len(files) - MOST_FILES:,} more files" if len(files) > MOST_FILES else ""
        lines.append(f"{problem} in {', '.join(files[:MOST_FILES])}{more}; {remedy}")
    return lines


def provenance_of(origins: Origins, options: Mapping[str, Any], images: Mapping[str, str]) -> dict[str, Any]:
    """Builds a store's provenance. `images` maps the version of each frame archive's source to its digest."""
    index = {record: place for place, record in enumerate(records_in(origins))}
    first, *others = [record.stated for record in index] or [{}]
    # Only what every input states alike holds for the store.
    provenance = {key: value for key, value in first.items() if all(each.get(key) == value for each in others)}
    # A recording, or a file of zeros, holds the same choices as decimals.
    if any(record.stated.get(INTEGER_ACTIONS) for record in index):
        provenance[INTEGER_ACTIONS] = True
    provenance |= {
        "source": "converted",
        "formats": sorted({record.format for record in index}),
        "files": list(dict.fromkeys(record.name for record in index)),
        "options": dict(options),
        "inputs": [
            {key: value for key, value in vars(record).items() if value not in ({}, [], None)} for record in index
        ],
        "origins": {
            task: [[record and index[record], len(list(run))] for record, run in groupby(records)]
            for task, records in origins.items()
        },
    }
    return provenance | {key: value for key, value in (("images", images), ("notices", notices(index))) if value}
