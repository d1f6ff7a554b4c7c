"""One notice for each kind of fault, however many files and episodes have it."""

from dataclasses import dataclass, field

from data_prep.formats.names import listed

MOST_FILES, MOST_PLACES = 4, 6


@dataclass(frozen=True)
class Fault:
    problem: str
    remedy: str


@dataclass
class Notices:
    # By fault and file, where it is.
    found: dict[Fault, dict[str, list[str]]] = field(default_factory=dict)

    def add(self, file: str, faults: dict[Fault, list[str]]) -> None:
        for fault, places in faults.items():
            self.found.setdefault(fault, {})[file] = places

    def lines(self) -> list[str]:
        lines = []
        for fault, files in self.found.items():
            places = [f"{file} ({listed(where, MOST_PLACES)})" for file, where in files.items()]
            more = f" and {len(places) - MOST_FILES:,} more files" if len(places) > MOST_FILES else ""
            lines.append(f"{fault.problem} in {', '.join(places[:MOST_FILES])}{more}; {fault.remedy}")
        return lines
