"""Cuts a stream of rows into episodes, so that each row lands in exactly one episode."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, pairwise

import numpy as np

from data_prep.checks import STICKY, examined, stays_set
from data_prep.formats.base import Episodes, Fault, Reading
from data_prep.formats.fields import Fields
from data_prep.formats.rows import UNREADABLE, Block, Rows, checked_rows, dimension_names, not_a_number
from data_prep.text import listed
from dpdt.data.controllers import CONTROLLERS
from dpdt.data.episodes import Episode, as_fields
from dpdt.data.frames import Frames
from dpdt.data.robot import INTEGER_ACTIONS
from dpdt.errors import DpdtError
from dpdt.limits import EPISODE_BYTES

# Rows that follow one another almost never jump; shuffled transitions almost always do.
SHUFFLED_SHARE, SHUFFLED_JUMPS = 0.9, 10
ASK_FOR_MARKS = (
    "give --horizon N (one longer than the file makes it a single episode), --episode-key or --terminated-key"
)
NOT_AN_OUTCOME = Fault(
    "success is neither true nor false", "the outcome is left unknown; write true or false, or give --success-key"
)
GAPPY_EDGES = Fault("the first or last rows are empty or NaN", "they were left out")


@dataclass(frozen=True)
class Holding:
    """Holds what a format knows about its rows besides their fields."""

    # Whether the rows are a single episode, and that episode's name if it has one.
    one_episode: bool = False
    name: str = ""
    # An episode may leave a task and come back to it.
    tasks_alternate: bool = False
    # By camera, an image for each row.
    frames: Mapping[str, Frames] = field(default_factory=dict)
    # Where success is not given by row: a mark for each episode, or one for all.
    success: np.ndarray | None = None


def split_episodes(
    blocks: Iterable[Block], fields: Fields, reading: Reading, holding: Holding | None = None
) -> Episodes:
    holding = holding or Holding()
    cutter, one_episode = _Cutter(fields, reading, holding), holding.one_episode
    # Whether a block's last row ends an episode depends on the row after it.
    for rows, following in pairwise(chain(_checked(blocks, fields, reading, one_episode), [None])):
        assert rows is not None
        yield from cutter.cut(rows, following)
    cutter.finish()


def _checked(blocks: Iterable[Block], fields: Fields, reading: Reading, one_episode: bool) -> Iterator[Rows]:
    count, widths = 0, None
    for block in blocks:
        if len(block[fields.action[0]]) == 0:
            continue
        rows = checked_rows(block, fields, count)
        if widths is None:
            widths = rows.observations.shape[1], rows.actions.shape[1]
            reading.observation_names = dimension_names(block, fields.state)
            reading.action_names = dimension_names(block, fields.action)
        if widths != (rows.observations.shape[1], rows.actions.shape[1]):
            raise DpdtError(
                f"the width of {listed(fields.state + fields.action)} changes at row {count + 1:,}; "
                "give every row the same count of numbers"
            )
        if all(block[key].dtype.kind in "biu" for key in fields.action):
            reading.stated[INTEGER_ACTIONS] = True
        count += len(rows)
        reading.rows += len(rows)
        yield rows
    if count == 0:
        raise DpdtError(f"{'it' if one_episode else 'the file'} has no rows; record it again or remove it")


def _differs_from_next(values: np.ndarray, following: np.ndarray | None) -> np.ndarray:
    return values != np.concatenate([values[1:], values[-1:] if following is None else following[:1]])


def _without_gaps(gaps: np.ndarray, rows_before: int) -> slice:
    """Returns the rows to keep: an episode's first and last may lack values, as sensors start and stop unevenly."""
    whole = np.flatnonzero(gaps == "")
    inner = slice(int(whole[0]), int(whole[-1]) + 1) if 2 * len(whole) > len(gaps) else slice(0, len(gaps))
    for row in np.flatnonzero(gaps[inner] != "")[:1] + inner.start:
        raise not_a_number(gaps[row], rows_before + row + 1)
    return inner


class _Cutter:
    def __init__(self, fields: Fields, reading: Reading, holding: Holding) -> None:
        self.fields, self.reading, self.holding, self.one_episode = fields, reading, holding, holding.one_episode
        self.count, self.is_sticky = 0, reading.options.sticky_terminals
        # Where episodes are named or held apart, a flag says only how each one ended.
        self.flags_cut = not (self.one_episode or fields.is_run) and fields.episode is None
        self.horizon = reading.options.horizon
        self.pieces: list[tuple[Rows, slice]] = []
        self.length = self.rows_before = self.jumps = self.flags = 0
        self.latest: tuple[str, str] | None = None
        self.left_open: set[tuple[str, str]] = set()
        # `terminals` alone proves nothing until one is set: many files leave out the time limits.
        self.marked = not self.flags_cut or any([self.horizon, fields.truncated, fields.jumps_cut])
        if fields.is_run:
            reading.note("No field marks episodes, so the rows are read as one continuous run")
        if not self.marked and fields.terminated is None:
            raise DpdtError(f"no field marks where episodes end; {ASK_FOR_MARKS}")

    def cut(self, rows: Rows, following: Rows | None) -> Episodes:
        causes = self._causes(rows, following)
        ends = np.logical_or.reduce([*causes.values()])
        self._check_order(rows, following, ends)
        flagged = rows.terminated | rows.truncated
        self.flags += int(flagged.sum())
        if (flagged & ~ends).any():
            self.reading.note(f"Flags in {listed(self.fields.flags)} before an episode's last row were ignored")
        if following is None and not (self.marked or self.flags):
            raise DpdtError(f"{self.fields.terminated} is never set, so no episode ends; {ASK_FOR_MARKS}")
        start = 0
        for stop in map(int, np.union1d(np.flatnonzero(ends) + 1, [len(rows)])):
            while start < stop:
                end = stop if self.horizon is None else min(stop, start + self.horizon - self.length)
                self._keep(rows, slice(start, end))
                start, last = end, end - 1
                cause = next((cause for cause, here in causes.items() if here[last]), None)
                at_horizon = self.length == self.horizon
                if at_horizon and cause in (None, "at the end of a file"):
                    cause = f"at the horizon of {self.horizon:,}"
                if cause is None:
                    continue
                # Where only jumps in the state mark the ends, the last episode cannot show one.
                ends_are_marked = self.flags_cut and (self.flags or not self.fields.jumps_cut)
                if cause == "at the end of a file" and ends_are_marked:
                    self.reading.tail_rows = self.length
                self._check_together(rows, last, finished=flagged[last] or (at_horizon and self.flags_cut))
                self.reading.endings[cause] += 1
                for episode in self._episodes(rows, last):
                    yield str(rows.tasks[last]) or None, episode
        self.rows_before += len(rows)

    def finish(self) -> None:
        if (success := self.holding.success) is not None and len(success) not in (1, self.count):
            raise DpdtError(
                f"success has {len(success):,} values for {self.count:,} episodes and {self.rows_before:,} "
                "rows; give one an episode or one a row, or give --success-key none"
            )
        if self.jumps > max(SHUFFLED_JUMPS, SHUFFLED_SHARE * (self.rows_before - self.flags)):
            raise DpdtError(
                f"{self.fields.next_state[0]} almost never equals the next row's state, as in shuffled "
                "transitions; save the rows in order or, if they are, give --horizon N"
            )

    def _causes(self, rows: Rows, following: Rows | None) -> dict[str, np.ndarray]:
        """Returns a mask of rows for each reason to end an episode, in order of precedence."""
        fields, causes = self.fields, {}
        if self.flags_cut:
            causes[f"at a flag in {fields.terminated}"] = self._terminal_cuts(rows, following)
            causes[f"at a flag in {fields.truncated}"] = rows.truncated
        if fields.episode is not None:
            after = None if following is None else following.episodes
            causes[f"where {fields.episode} changes"] = _differs_from_next(rows.episodes, after)
        if fields.task is not None:
            after = None if following is None else following.tasks
            causes[f"where {fields.task} changes"] = _differs_from_next(rows.tasks, after)
        if fields.jumps_cut and (expected := rows.next_observations) is not None:
            if expected.shape != rows.observations.shape:
                raise DpdtError(f"{fields.next_state[0]} is not as wide as the state; repair or remove it")
            last = expected[-1:] if following is None else following.observations[:1]
            jumps = (expected != np.concatenate([rows.observations[1:], last])).any(axis=1)
            self.jumps += int((jumps & ~rows.terminated).sum())
            causes[f"where {fields.next_state[0]} differs from the next row"] = jumps
        final = np.zeros(len(rows), dtype=bool)
        final[-1] = following is None
        causes["as recorded" if self.one_episode else "at the end of a file"] = final
        return causes

    def _terminal_cuts(self, rows: Rows, following: Rows | None) -> np.ndarray:
        if not self.is_sticky and stays_set(rows.terminated):
            self.is_sticky = True
            self.reading.found(STICKY, f"from row {self.rows_before + rows.terminated.argmax() + 1:,}")
        if not self.is_sticky:
            return rows.terminated
        if self.fields.truncated or self.horizon:
            return np.zeros_like(rows.terminated)
        return rows.terminated & ~np.append(rows.terminated[1:], following is not None and following.terminated[0])

    def _check_order(self, rows: Rows, following: Rows | None, ends: np.ndarray) -> None:
        if rows.steps is None or rows.steps.dtype.kind not in "iuf" or (rows.steps != rows.steps.round()).any():
            return  # not a count of steps
        after = rows.steps[-1:] if following is None or following.steps is None else following.steps[:1]
        backwards = (np.concatenate([rows.steps[1:], after]) < rows.steps) & ~ends
        if backwards.any():
            raise DpdtError(
                f"{self.fields.step} goes backwards inside an episode at row "
                f"{self.rows_before + backwards.argmax() + 2:,}; "
                f"sort the rows by {self.fields.episode}, then {self.fields.step}"
            )

    def _check_together(self, rows: Rows, last: int, finished: bool) -> None:
        """Refuses interleaved rows of parallel episodes, which would otherwise become many short episodes."""
        if self.fields.is_run or CONTROLLERS in self.reading.stated:
            return
        name = "" if self.holding.tasks_alternate else str(rows.tasks[last]), str(rows.episodes[last])
        if name in self.left_open and name != self.latest:
            raise DpdtError(
                f"the rows of {listed(self.fields.labels)} {listed(filter(None, name[::-1]))} stop and start "
                f"again by row {self.rows_before + last + 1:,}; keep each episode's rows together, "
                "under a name of its own"
            )
        self.latest = name
        if finished:
            self.left_open.discard(name)
        else:
            self.left_open.add(name)

    def _keep(self, rows: Rows, part: slice) -> None:
        self.pieces.append((rows, part))
        self.length += part.stop - part.start
        if self.length * (rows.observations[0].nbytes + rows.actions[0].nbytes) > EPISODE_BYTES:
            raise DpdtError(f"an episode passes the limit of {EPISODE_BYTES:,} bytes; give --horizon N")

    def _episodes(self, rows: Rows, last: int) -> Iterator[Episode]:
        stop = self.rows_before + last + 1
        start = stop - self.length
        pieces, self.pieces, self.length = self.pieces, [], 0
        columns = {name: np.concatenate([each.columns[name][part] for each, part in pieces]) for name in rows.columns}
        whole = _without_gaps(np.concatenate([each.gaps[part] for each, part in pieces]), start)
        final = None if rows.next_observations is None else rows.next_observations[last]
        if is_trimmed := whole != slice(0, stop - start):
            final = final if whole.stop == stop - start else columns["observations"][whole.stop]
            if "rewards" in columns:
                # A sparse reward comes with the last row, which often has no action.
                columns["rewards"][whole.stop - 1] = np.nansum(columns["rewards"][whole.stop - 1 :])
            columns = {name: values[whole] for name, values in columns.items()}
        is_state = final is not None and final.shape == rows.observations[last].shape and np.isfinite(final).all()
        name = str(rows.episodes[last])
        if self.fields.is_cost:
            columns["rewards"] = -columns["rewards"]
        episode = Episode(
            **as_fields(columns),
            terminated=bool(rows.terminated[last]),
            final_observation=final if is_state else None,
            number=int(name) if re.fullmatch(r"[0-9]{1,15}", name) else None,
            images={camera: frames[start:stop][whole] for camera, frames in self.holding.frames.items()},
        )
        times = [each.times[part] for each, part in pieces if each.times is not None]
        called = self.holding.name or f"episode {name or self.reading.endings.total() - 1}"
        success = np.concatenate([each.success[part] for each, part in pieces])
        if self.holding.success is not None:
            success[:] = self.holding.success.take(self.count, mode="clip")
        if (success == UNREADABLE).any():
            self.reading.found(NOT_AN_OUTCOME, called)
        if is_trimmed:
            self.reading.found(GAPPY_EDGES, called)
            success[whole.stop - 1] = success.max()
        self.count += 1
        clock = np.concatenate(times)[whole] if len(times) == len(pieces) else None
        yield from examined(episode, clock, success[whole], called, start + whole.start, self.reading)
