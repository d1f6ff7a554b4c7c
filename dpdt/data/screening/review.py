"""What episodes are called, and the text file in which a user leaves some out or labels them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from dpdt.data.reading import Store
from dpdt.errors import DpdtError, nearest_choice
from dpdt.limits import check_limit

VERBS = ("drop", "keep", "success", "failure")
MOST_BYTES, LONGEST_LINE, MOST_LISTED = 2**20, 2000, 12
GAP = r"[\s:,;]+"
NUMBERS = re.compile(r"[0-9]{1,15}(?: ?[-\u2013] ?[0-9]{1,15})?")
# Each line's verb, and the episodes that it names.
Review = Sequence[tuple[str, str]]


class Name(NamedTuple):
    # Its file, or its task where the store names no files.
    where: str
    number: int

    def __str__(self) -> str:
        return f"{self.where}:{self.number}"


def _sources(store: Store, task: str) -> list[str]:
    return [task if index is None else store.provenance["inputs"][index]["name"] for index in store.origins(task)]


def names_in(store: Store) -> dict[str, list[Name]]:
    """By task. An episode keeps the number that its file gives it; otherwise a file's are counted from 0.

    Only the parts of an episode that was split share a name.
    """
    names = {task: list(map(Name, _sources(store, task), store.numbers(task).tolist())) for task in store.tasks}
    # A file may count anew for each task.
    tasks_of = Counter(name for each in names.values() for name in set(each) if name.number >= 0)
    by_task, counts = {name.where for name, count in tasks_of.items() if count > 1}, Counter[str]()
    for task, each in names.items():
        each[:] = [Name(f"{where}/{task}" if where in by_task else where, number) for where, number in each]
        runs = Counter(name for name, _ in groupby(each))
        counted = {name.where for name in runs if name.number < 0 or runs[name] > 1}
        for place, (where, _) in enumerate(each):
            if where in counted:
                each[place], counts[where] = Name(where, counts[where]), counts[where] + 1
    return names


def _ranges(numbers: Sequence[int]) -> list[str]:
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda each: each[1] - each[0])]
    return [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]


def in_words(names: Sequence[Name]) -> str:
    parts, unnamed = list[str](), 0
    for where, run in groupby(sorted(set(names)), lambda name: name.where):
        numbers = [name.number for name in run]
        listed = list(map(str, numbers)) if len(numbers) <= MOST_LISTED else _ranges(numbers)
        if len(parts) == MOST_LISTED:
            unnamed += len(numbers)
        else:
            shown = ", ".join(listed[:MOST_LISTED]) + " and others" * (len(listed) > MOST_LISTED)
            parts.append(f"episode{'s' * (len(numbers) > 1)} {shown} of {where}")
    return "; ".join(parts) + f" and {unnamed:,} more" * bool(unnamed)


def read_review(path: Path) -> tuple[tuple[str, str], ...]:
    if not path.is_file():
        raise DpdtError(f"the review file {path} does not exist; an empty one will do")
    check_limit(f"the size of {path} in bytes", path.stat().st_size, MOST_BYTES)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DpdtError(f"{path} is not UTF-8 text; save it as such") from error
    lines = []
    for number, line in enumerate(text.splitlines(), start=1):
        check_limit(f"the length of line {number} of {path}", len(line), LONGEST_LINE)
        if line := re.split(r"(?:^|\s)#(?:\s|$)|^\s*#", line.replace('"', ""))[0].strip().strip(",;"):
            verb, _, episodes = re.sub(GAP, " ", line, count=1).partition(" ")
            if verb.lower() not in VERBS or not episodes:
                raise DpdtError(f"{path}, line {number}: write one of {', '.join(VERBS)}, and then which episodes")
            lines.append((verb.lower(), episodes))
    return tuple(lines)


class _Index:
    def __init__(self, names: Mapping[str, Sequence[Name]]) -> None:
        self.named: dict[str, set[Name]] = {"*": set()}
        for task, each in names.items():
            for name in each:
                parts = name.where.split("/")
                # A file goes by any end of its path, and a folder by any beginning.
                paths = ["/".join(side) for cut in range(len(parts)) for side in (parts[cut:], parts[: cut + 1])]
                for key in ("*", task, *paths):
                    self.named.setdefault(self._key(key), set()).add(name)

    @staticmethod
    def _key(where: str) -> str:
        return where.replace("\\", "/").removeprefix("./").rstrip("/").casefold()

    def find(self, text: str) -> Iterator[Name]:
        if self._key(text) in self.named and not text.isdigit():
            yield from self.named[self._key(text)]
            return
        # Numbers follow the longest name that is known.
        cuts = [gap for gap in re.finditer(GAP, text) if self._key(text[: gap.start()]) in self.named]
        cuts = [gap for gap in cuts if ":" in gap[0] or not text[: gap.start()].isdigit()]
        where, rest = (text[: cuts[-1].start()], text[cuts[-1].end() :]) if cuts else ("*", text)
        rest = re.sub(r"(?i)^episodes?", "", rest)
        if not NUMBERS.search(rest) or re.sub(GAP, "", NUMBERS.sub("", rest)) or (":" in rest):
            raise DpdtError(f"names no file or task; {nearest_choice(text.rpartition(':')[0] or text, self.named)}")
        for part in NUMBERS.findall(rest):
            ends = list(map(int, re.findall(r"\d+", part)))
            if not (found := sorted(n for n in self.named[self._key(where)] if ends[0] <= n.number <= ends[-1])):
                raise DpdtError(f"names {part}, and there is no such episode")
            if len({name.number for name in found}) < len(found):
                raise DpdtError(f"fits episodes of several files; name one, as in {found[0]}")
            yield from found


def decisions(review: Review, names: Mapping[str, Sequence[Name]]) -> tuple[dict[Name, bool], dict[Name, bool]]:
    """Which episodes are kept, and which succeeded. A later line overrules an earlier."""
    kept: dict[Name, bool] = {}
    succeeded: dict[Name, bool] = {}
    index = _Index(names if review else {})
    for verb, episodes in review:
        try:
            found = dict.fromkeys(index.find(episodes), verb in ("keep", "success"))
        except DpdtError as error:
            raise DpdtError(f"the review file's line {f'{verb} {episodes}'!r} {error}") from error
        (kept if verb in ("drop", "keep") else succeeded).update(found)
    return kept, succeeded
