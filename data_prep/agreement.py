"""The inputs of one store must agree in their fields."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from data_prep.formats.base import Reading
from data_prep.inputs import Input
from dpdt.config.schema import ReadOptions
from dpdt.data.store import Layout
from dpdt.errors import DpdtError


@dataclass
class Standard:
    """What every input of a store must share, as the first to be read set it."""

    origin: str = ""
    layout: Layout | None = None
    observation_names: list[str] | None = None
    action_names: list[str] | None = None

    def check_layout(self, source: Input, layout: Layout) -> None:
        if self.layout is None:
            self.origin, self.layout = source.name, layout
        if layout != self.layout:
            flags = "--cameras" if layout.shapes == self.layout.shapes else "--state-keys and --action-keys"
            raise source.fault(
                f"it has {layout}, but {self.origin} begins with {self.layout}; "
                f"convert them apart, or choose the same fields with {flags}"
            )

    def check_names(self, source: Input, reading: Reading) -> None:
        for field in ("observation_names", "action_names"):
            known, found = getattr(self, field), getattr(reading, field)
            if known and found and known != found:
                ours, theirs = next(pair for pair in zip(found, known, strict=True) if pair[0] != pair[1])
                raise source.fault(
                    f"it has the dimension {ours!r} where {self.origin} has {theirs!r}; "
                    "name them alike, or convert them apart"
                )
            setattr(self, field, known or found)


def sound_inputs(
    inputs: list[Input], options: ReadOptions, cameras: Sequence[str] | None
) -> tuple[list[Input], list[str]]:
    """Read everything once without writing, since a file may turn out bad after its first episodes."""
    read, problems = [], {}
    for source in inputs:
        own, reading = Standard(), Reading(options, cameras)
        try:
            for _task, episode in source.episodes(reading):
                own.check_layout(source, Layout.of(episode))
        except DpdtError as error:
            problems[source.name] = str(error)
        else:
            own.check_names(source, reading)
            read.append((source, own, reading))
    if not read:
        raise DpdtError(f"no file could be read; the first fault is in {next(iter(problems.values()))}")
    # The commonest layout is the standard, so that one odd file at the front does not shut out the rest.
    kinds = [str((own.layout, own.observation_names, own.action_names)) for _, own, _ in read]
    standard = replace(read[kinds.index(Counter(kinds).most_common(1)[0][0])][1])
    for source, own, reading in read:
        assert own.layout is not None
        try:
            standard.check_layout(source, own.layout)
            standard.check_names(source, reading)
        except DpdtError as error:
            problems[source.name] = str(error)
    sound = [source for source in inputs if source.name not in problems]
    return sound, [problems[source.name] for source in inputs if source.name in problems]
