"""Defines what the inputs of one store must share. Each episode is made to conform, or is refused with the reason."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from data_prep.checks import rates_differ
from data_prep.formats.base import Fault, Reading
from data_prep.inputs import Input
from data_prep.mixing import order_by_name, own_name, reordered, resampled
from data_prep.text import listed
from dpdt.config.schema import ReadOptions
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.robot import Kinds, describe, kinds_in
from dpdt.data.store import Layout
from dpdt.errors import DpdtError

# Sources whose actions differ in size by this factor, in most dimensions, have other units. Radians to degrees is 57.
OTHER_UNITS, MEASURED_EPISODES = 15, 32
# Resampling may lengthen or shorten an episode by at most this factor.
MOST_RESAMPLING = 50


@dataclass
class Standard:
    """Holds the layout, names and rate that every input of a store must share, as set by the first input read."""

    origin: str = ""
    layout: Layout | None = None
    observation_names: list[str] | None = None
    action_names: list[str] | None = None
    # Steps a second.
    rate: float | None = None
    # By source, the mean absolute action of each of its first episodes.
    sizes: dict[str, list[np.ndarray]] = field(default_factory=dict)

    @property
    def order(self) -> list[str]:
        return [*(self.observation_names or ()), *(self.action_names or ())]

    def check_layout(self, source: Input, layout: Layout) -> None:
        if self.layout is None:
            self.origin, self.layout = self.origin or source.name, layout
        if layout != self.layout:
            flags = "--cameras" if layout.shapes == self.layout.shapes else "--state-keys and --action-keys"
            flags = "--reward-key none" if ("rewards", ()) in {*layout.shapes} ^ {*self.layout.shapes} else flags
            raise source.fault(
                f"it has {layout}, but {self.origin} begins with {self.layout}; "
                f"convert them apart, or choose the same fields with {flags}"
            )

    def orders(self, source: Input, reading: Reading) -> list[list[int] | None]:
        """Returns how to reorder the input's state and action dimensions, where it and the standard have names."""
        orders = []
        for names in ("observation_names", "action_names"):
            known, found = getattr(self, names), getattr(reading, names)
            orders.append(order_by_name(found, known) if known and found and known != found else None)
            if known and found and known != found and orders[-1] is None:
                ours, theirs = (
                    listed((repr(name) for name in one if own_name(name) not in map(own_name, other)), 4) or "none"
                    for one, other in ((found, known), (known, found))
                )
                raise source.fault(
                    f"of the dimensions that differ, it has {ours} where {self.origin} has {theirs}; "
                    "name them alike, choose the shared ones with --state-keys and --action-keys, or convert them apart"
                )
            setattr(self, names, known or found)
        return orders

    def conformed(self, source: Input, reading: Reading, episode: Episode) -> Episode:
        orders = self.orders(source, reading)
        self.check_layout(source, Layout.of(episode))
        episode, rate = reordered(episode, *orders), reading.stated.get("rate")
        if source.source and len(sizes := self.sizes.setdefault(source.source, [])) < MEASURED_EPISODES:
            sizes.append(np.abs(episode.actions).mean(0))
        self.rate = reading.options.rate or self.rate or rate
        rate = rate and rate * reading.speed
        if not (rate and self.rate and rates_differ(rate, self.rate)):
            return episode
        problem = f"the steps come {rate:g} a second, and not {self.rate:g},"
        if max(rate / self.rate, self.rate / rate) > MOST_RESAMPLING:
            raise source.fault(f"{problem} which is too far to resample; check the unit of its clock")
        fault = Fault(problem, f"they were resampled to {self.rate:g}; --rate chooses another")
        reading.faults[fault] = ["all of it" if reading.speed == 1 else "some episodes"]
        options, widths = reading.options, (episode.observations.shape[1], episode.actions.shape[1])
        names = [
            known or [""] * size
            for known, size in zip((self.observation_names, self.action_names), widths, strict=True)
        ]
        kinds = kinds_in(reading.stated, [episode.actions]) | Kinds(options.state_kinds, options.action_kinds)
        return resampled(episode, rate, self.rate, describe([Trajectories.of([episode])], names[0], names[1], kinds))

    def check_units(self) -> None:
        """Refuses sources with actions in different units. Screening compares tasks apart, so it would miss this."""
        sizes = {source: np.median(each, 0) for source, each in self.sizes.items()}
        for name, size in list(sizes.items())[1:]:
            first = next(iter(sizes))
            both = (size > 0) & (sizes[first] > 0)
            ratio = np.median(size[both] / sizes[first][both]) if both.any() else 1
            if not 1 / OTHER_UNITS < ratio < OTHER_UNITS:
                raise DpdtError(
                    f"the actions of {name} are {ratio:.3g} times the size of those of {first}, as in other units; "
                    "convert them to the same units"
                )


def sound_inputs(
    inputs: list[Input], options: ReadOptions, cameras: Sequence[str] | None, given: Standard, order: Sequence[str]
) -> tuple[list[Input], list[str]]:
    """Returns the good inputs and the problems of the rest, after a dry run: a file may turn out bad part-way."""
    read, problems = [], {}
    for source in inputs:
        own, reading = Standard(), Reading(options, cameras, order)
        try:
            for _task, episode in source.episodes(reading):
                own.check_layout(source, Layout.of(episode))
        except DpdtError as error:
            problems[source.name] = str(error)
        else:
            own.orders(source, reading)
            read.append((source, own, reading))
            order = order or own.order
    standard = replace(given)
    if given.layout is None:
        if not read:
            raise DpdtError(f"no file could be read; the first fault is in {next(iter(problems.values()))}")
        # The commonest layout is the standard, so that one odd file at the front does not shut out the rest.
        kinds = [str((own.layout, own.observation_names, own.action_names)) for _, own, _ in read]
        standard = replace(read[kinds.index(Counter(kinds).most_common(1)[0][0])][1])
    for source, own, reading in read:
        assert own.layout is not None
        try:
            standard.orders(source, reading)
            standard.check_layout(source, own.layout)
        except DpdtError as error:
            problems[source.name] = str(error)
    sound = [source for source in inputs if source.name not in problems]
    return sound, [problems[source.name] for source in inputs if source.name in problems]
