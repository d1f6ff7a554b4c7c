"""Names episodes, and reads and edits the review file, in which a user drops, keeps or labels episodes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from dpdt.errors import DpdtError, nearest_choice
from dpdt.files import write_text
from dpdt.limits import check_limit

if TYPE_CHECKING:
    from dpdt.data.reading import Store

KEEPING = ("drop", "keep")
VERBS = (*KEEPING, "success", "failure")
MOST_BYTES, LONGEST_LINE, MOST_LISTED = 2**20, 2000, 12
GAP = r"[\s:,;]+"
NUMBERS = re.compile(r"[0-9]{1,15}(?: ?[-\u2013] ?[0-9]{1,15})?")
COMMENT = re.compile(r"(?:^|\s)#(?:\s|$)|^\s*#")
# What a line of text could not hold, or would lose at its start.
UNWRITABLE = re.compile(r'^[\s:,;"#]|[^\S ]|[\x00-\x1f\x7f-\x9f\ud800-\udfff]|%(?=[0-9A-F]{2})')
# Each line's verb, and the episodes that it names.
Review = Sequence[tuple[str, str]]


class Name(NamedTuple):
    # Its file, or its task where the store names no files.
    where: str
    number: int

    def __str__(self) -> str:
        """Returns the name as it is written in the review file."""
        where = UNWRITABLE.sub(lambda odd: quote(odd[0], errors="surrogatepass"), self.where)
        return f"{where}:{self.number}"


def _files(store: "Store", task: str) -> list[str]:
    inputs = (None if index is None else store.provenance["inputs"][index] for index in store.origins(task))
    return [each.get("called", each["name"]) if each else task for each in inputs]


def aliases_in(store: "Store") -> dict[str, str]:
    """Maps what a file's episodes are called to the file's own name."""
    return {each.get("called", ""): each["name"] for each in store.provenance.get("inputs", ())}


def names_in(store: "Store") -> dict[str, list[Name]]:
    """Returns each task's episode names. A name is stable when its file grows, and when other files come and go.

    An episode keeps the number that its file gives it. One with none, or with one that is taken, gets the next that is
    free. Only the parts of an episode that was split share a name.
    """
    names = {task: list(map(Name, _files(store, task), store.numbers(task).tolist())) for task in store.tasks}
    # A file may count anew for each task.
    tasks_of = Counter(name for each in names.values() for name in set(each) if name.number >= 0)
    by_task = {name.where for name, count in tasks_of.items() if count > 1}
    taken, free = set[Name](), Counter[str]()
    for task, given in names.items():
        names[task] = []
        for (where, number), parts in groupby(
            Name(where, -1 - at if n < 0 else n) for at, (where, n) in enumerate(given)
        ):
            where = f"{where}/{task}" if where in by_task else where
            taken.add(name := Name(where, free[where] if number < 0 or (where, number) in taken else number))
            free[where] = max(free[where], name.number + 1)
            names[task] += [name for _ in parts]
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


def review_text(path: Path) -> str:
    """Returns the review file's text with its own line endings, or no text if there is no file yet."""
    if not path.exists():
        return ""
    check_limit(f"the size of {path} in bytes", path.stat().st_size, MOST_BYTES)
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DpdtError(f"{path} is not UTF-8 text; save it as such") from error


def parse_review(text: str, path: Path) -> dict[int, tuple[str, str]]:
    """Returns the verb and the episodes of each line that has any, by the line's number from 1."""
    lines = {}
    for number, line in enumerate(text.splitlines(), start=1):
        check_limit(f"the length of line {number} of {path}", len(line), LONGEST_LINE)
        bare, *comments = COMMENT.split(line)
        if bare.strip(' \t,;"'):
            # What looks like a comment may be the rest of a name, as in `lift # fast:3` or `"lift # fast"`.
            line = line if bare.count('"') % 2 or any(re.search(r":\d", each) for each in comments) else bare
            verb, _, episodes = re.sub(GAP, " ", line.strip().strip(",;"), count=1).partition(" ")
            if (verb := verb.strip('"').lower()) not in VERBS or not episodes:
                raise DpdtError(f"{path}, line {number}: write one of {', '.join(VERBS)}, and then which episodes")
            lines[number] = verb, episodes
    return lines


def read_review(path: Path) -> tuple[tuple[str, str], ...]:
    if not path.is_file():
        raise DpdtError(f"the review file {path} does not exist; an empty one will do")
    return tuple(parse_review(review_text(path), path).values())


class _Index:
    def __init__(self, names: Mapping[str, Sequence[Name]], aliases: Mapping[str, str]) -> None:
        self.whole = {str(name): name for each in names.values() for name in each}
        self.named: dict[str, set[Name]] = {"*": set()}
        for task, each in names.items():
            for name in each:
                # A file or a folder goes by any part of its path.
                parts = name.where.split("/")
                paths = ["/".join(parts[start:stop]) for start, stop in combinations(range(len(parts) + 1), 2)]
                alias = aliases.get(name.where.removesuffix(f"/{task}")) or aliases.get(name.where, task)
                for key in ("*", task, alias, f"{alias}/{task}", *paths):
                    self.named.setdefault(self._key(key), set()).add(name)

    @staticmethod
    def _key(where: str) -> str:
        return unicodedata.normalize("NFC", where).replace("\\", "/").removeprefix("./").rstrip("/").casefold()

    def _has_hash(self, where: str) -> bool:
        """Returns whether this is a known name, part of which looks like a comment."""
        return bool(COMMENT.search(where)) and self._key(where) in self.named

    def find(self, line: str) -> Iterator[Name]:
        ends = [*(comment.start() for comment in COMMENT.finditer(line)), len(line)]
        # A whole name, as the viewer gives it, means that one episode whatever else it could be read as.
        if whole := [self.whole[text] for end in ends if (text := line[:end].rstrip()) in self.whole]:
            yield whole[-1]
            return
        texts = [line[:end].replace('"', "").strip().strip(",;") for end in ends]
        named = (text for text in texts[1:] for where in (text, text.rpartition(":")[0]) if self._has_hash(where))
        text = next(named, texts[0])
        if self._key(text) in self.named and not text.isdigit():
            yield from sorted(self.named[self._key(text)])
            return
        # Numbers follow the longest name that is known.
        cuts = [gap for gap in re.finditer(GAP, text) if self._key(text[: gap.start()]) in self.named]
        cuts = [gap for gap in cuts if ":" in gap[0] or not text[: gap.start()].isdigit()]
        where, rest = (text[: cuts[-1].start()], text[cuts[-1].end() :]) if cuts else ("*", text)
        rest = re.sub(r"(?i)^episodes?", "", rest)
        if not NUMBERS.search(rest) or re.sub(GAP, "", NUMBERS.sub("", rest)) or (":" in rest):
            raise DpdtError(f"names no file or task; {nearest_choice(text.rpartition(':')[0] or text, self.named)}")
        for part in NUMBERS.findall(rest):
            span = list(map(int, re.findall(r"\d+", part)))
            if not (found := sorted(n for n in self.named[self._key(where)] if span[0] <= n.number <= span[-1])):
                raise DpdtError(f"names {part}, and there is no such episode")
            if len({name.number for name in found}) < len(found):
                raise DpdtError(f"fits episodes of several files; name one, as in {found[0]}")
            yield from found


def decisions(
    review: Review, names: Mapping[str, Sequence[Name]], aliases: Mapping[str, str] | None = None
) -> tuple[dict[Name, bool], dict[Name, bool]]:
    """Returns which episodes the review keeps, and which it marks as successes. A later line overrules an earlier.

    `aliases` gives some files a second name.
    """
    kept: dict[Name, bool] = {}
    succeeded: dict[Name, bool] = {}
    index = _Index(names if review else {}, aliases or {})
    for verb, episodes in review:
        try:
            found = dict.fromkeys(index.find(episodes), verb in ("keep", "success"))
        except DpdtError as error:
            raise DpdtError(f"the review file's line {f'{verb} {episodes}'!r} {error}") from error
        (kept if verb in KEEPING else succeeded).update(found)
    return kept, succeeded


def _comment(line: str, name: Name) -> str:
    """Returns the comment on a line about this episode, whose name may itself look like a comment."""
    line = line.replace(str(name), "name", 1) if COMMENT.search(str(name)) else line
    return "".join(COMMENT.split(line, maxsplit=1)[1:]).strip()


class ReviewFile:
    """Reads the reasons in a store's review file, and edits the file one episode at a time."""

    def __init__(self, path: Path, store: "Store") -> None:
        self.path, self._index = path, _Index(names_in(store), aliases_in(store))

    def reasons(self, text: str) -> dict[Name, str]:
        """Returns, for each episode, the comments on the lines that decide whether it is kept and how it ended."""
        lines, found = text.splitlines(), dict[Name, dict[bool, str]]()
        for number, (verb, episodes) in parse_review(text, self.path).items():
            for name in self._index.find(episodes):
                found.setdefault(name, {})[verb in KEEPING] = _comment(lines[number - 1], name)
        return {name: "; ".join(filter(None, comments.values())) for name, comments in found.items()}

    def mark(self, name: Name, verb: str, reason: str = "", default: str = "") -> None:
        """Appends a line that replaces the episode's own earlier line of that kind. `clear` only removes its lines.

        A replaced line that has a comment is commented out, so nothing that the user wrote is lost. With no
        `reason`, a repeated verb keeps its earlier reason, and a new one gets the `default`.
        """
        text = review_text(self.path)
        lines, ending = text.splitlines(keepends=True), "\r\n" if "\r\n" in text else "\n"
        for number, (earlier, episodes) in parse_review(text, self.path).items():
            is_replaced = verb == "clear" or (earlier in KEEPING) == (verb in KEEPING)
            if is_replaced and episodes.startswith(str(name)) and set(self._index.find(episodes)) == {name}:
                comment = _comment(lines[number - 1], name)
                is_repeated = earlier == verb and not reason
                reason = comment if is_repeated else reason
                lines[number - 1] = f"# {lines[number - 1]}" if comment and not is_repeated else ""
        text = "".join(lines)
        if verb != "clear":
            words = " ".join((reason or default).split())
            line = f"{verb} {name}  # {words}" if words else f"{verb} {name}"
            text += ending * (text[-1:] not in "\r\n") + line + ending
            *_, (_, episodes) = parse_review(text, self.path).values()
            if set(self._index.find(episodes)) != {name}:
                raise DpdtError("the reason would be read as part of another episode's name; reword it")
        check_limit(f"the size of {self.path} in bytes", len(text.encode()), MOST_BYTES)
        write_text(self.path, text)
