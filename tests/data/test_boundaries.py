"""Where episodes end, however the flags are written and wherever the blocks of a stream fall."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_prep.formats import arrays as array_reading
from data_prep.formats.base import Reading
from dpdt.config.schema import ReadOptions
from dpdt.errors import DpdtError
from tests.data.checks import assert_same_episodes
from tests.data.samples import flat_arrays, make_episodes, save_hdf5

LENGTHS = st.lists(st.integers(1, 6), min_size=1, max_size=6)
BLOCK_VALUES = st.sampled_from([1, 20, 50, 10_000])


def split(arrays, block_values=10_000, **options):
    reading = Reading(ReadOptions(**options))
    with mock.patch.object(array_reading, "BLOCK_VALUES", block_values):
        found = list(array_reading.read_arrays(arrays, reading))
    assert reading.rows == len(arrays["actions"]) == sum(len(episode) for _, episode in found)
    return [episode for _, episode in found], reading


def unflagged(episodes):
    return {key: flat_arrays(episodes)[key] for key in ("observations", "actions", "rewards")}


def all_truncated(episodes):
    return [replace(episode, terminated=False) for episode in episodes]


@given(LENGTHS, BLOCK_VALUES, st.sampled_from(["?", "f4", "f8", "u1"]), st.booleans(), st.booleans())
def test_flags_of_any_type_and_shape_and_both_on_one_row(lengths, block_values, dtype, column, both):
    episodes = make_episodes(lengths)
    arrays = flat_arrays(episodes)
    if both:
        arrays["timeouts"] |= arrays["terminals"]
    for key in ("terminals", "timeouts", "rewards"):
        arrays[key] = arrays[key].astype("f4" if key == "rewards" else dtype).reshape((-1, 1) if column else -1)
    found, reading = split(arrays, block_values)
    assert_same_episodes(found, episodes)
    assert reading.tail_rows == 0


@given(LENGTHS, st.integers(1, 6), BLOCK_VALUES)
def test_with_no_timeouts_an_unfinished_tail_is_kept_as_truncated(lengths, tail, block_values):
    *finished, last = make_episodes([*lengths, tail])
    episodes = [*(replace(episode, terminated=True) for episode in finished), replace(last, terminated=False)]
    arrays = flat_arrays(episodes)
    del arrays["timeouts"]
    found, reading = split(arrays, block_values)
    assert_same_episodes(found, episodes)
    assert reading.tail_rows == tail


@given(LENGTHS, st.integers(1, 7), BLOCK_VALUES)
def test_the_horizon_counts_from_each_episodes_start(lengths, horizon, block_values):
    episodes = make_episodes(lengths)
    expected = [
        (min(horizon, len(episode) - start), episode.terminated and start + horizon >= len(episode))
        for episode in episodes
        for start in range(0, len(episode), horizon)
    ]
    found, _ = split(flat_arrays(episodes), block_values, horizon=horizon)
    assert [(len(episode), episode.terminated) for episode in found] == expected


@given(LENGTHS, BLOCK_VALUES)
def test_with_no_flag_set_a_jump_in_the_state_ends_an_episode(lengths, block_values):
    episodes = all_truncated(make_episodes(lengths))
    following = [np.concatenate([episode.observations[1:], [[9, 9, 9]]]) for episode in episodes]
    arrays = unflagged(episodes) | {
        "terminals": np.zeros(sum(lengths)),
        "next_observations": np.concatenate(following),
    }
    assert_same_episodes(split(arrays, block_values)[0], episodes)


@given(LENGTHS, BLOCK_VALUES)
def test_an_episode_column_decides_and_flags_only_say_how_it_ended(lengths, block_values):
    episodes = make_episodes(lengths)
    arrays = unflagged(episodes) | {
        "episode": np.repeat(np.arange(len(lengths))[::-1], lengths),
        "done": np.repeat([episode.terminated for episode in episodes], lengths),
    }
    assert_same_episodes(split(arrays, block_values)[0], episodes)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({}, "no field marks where episodes end; give --horizon"),
        ({"terminals": np.zeros(30)}, "terminals is never set.*--horizon"),
        ({"terminals": np.full(30, 0.5)}, "terminals is 0.5 in row 1"),
        ({"next_observations": np.zeros((30, 3))}, "shuffled"),
        ({"episode": np.arange(30) % 2}, "episode 0 stop and start again"),
        ({"episode": np.zeros(30), "step": np.arange(30) % 20}, "step goes backwards .* row 21"),
    ],
)
def test_rows_whose_episodes_cannot_be_told_are_refused(extra, cause):
    with pytest.raises(DpdtError, match=cause):
        split(unflagged(make_episodes([30])) | extra)


def test_the_kept_tail_is_reported_and_metadata_is_not_steps(tmp_path, converter):
    arrays = flat_arrays(make_episodes([4, 3]))
    del arrays["timeouts"]
    source = save_hdf5(tmp_path / "a.h5", arrays | {"metadata/policy/weight": np.ones((64, 64))})
    assert [len(episode) for episode in converter.episodes(source)] == [4, 3]
    assert "unfinished tail as a truncated episode: a.h5 (3 rows)" in converter.said
    assert "metadata" not in converter.said
