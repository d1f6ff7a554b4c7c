from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.held_out import divided
from dpdt.data.memory import memories
from dpdt.data.sampling import sampled
from dpdt.data.scaling import Declared, Scaling
from dpdt.data.windows import TaskWindows, Windows, draw_windows
from dpdt.policy.spec import ModelSpec
from dpdt.training.features import state_windows

LENGTHS = st.lists(st.integers(1, 9), min_size=1, max_size=5)


def numbered(lengths):
    """A state is (episode, step), and every reward is 1."""
    return Trajectories.of(
        Episode([[number, step] for step in range(length)], np.arange(length), np.ones(length), number % 2 == 0)
        for number, length in enumerate(lengths)
    )


@given(LENGTHS, st.integers(1, 6), st.none() | st.integers(1, 4))
def test_a_window_is_consecutive_steps_of_one_episode(lengths, context, focus):
    windows = draw_windows([TaskWindows(numbered(lengths), focus)], np.random.default_rng(0), 600, context)
    assert torch.isclose(windows.weights.mean(), torch.tensor(1.0))
    seen, fields = set(), [windows[name][0].numpy() for name in ("observations", "actions", "returns", "weights")]
    assert windows["mask"].dtype == torch.bool and windows["mask"].equal(windows.weights > 0)
    for states, actions, returns, weights in zip(*fields, strict=True):
        number, first = states[0].astype(int)
        steps = np.arange(first, min(first + context, lengths[number]))
        assert np.array_equal(weights > 0, np.arange(context) < len(steps))
        assert np.array_equal(states[: len(steps)], [[number, step] for step in steps])
        assert np.array_equal(actions[: len(steps), 0], steps)
        assert np.array_equal(returns[: len(steps)], lengths[number] - steps)
        seen.add(number)
    assert seen == set(range(len(lengths)))


@given(LENGTHS, st.integers(1, 200))
def test_the_memory_is_the_same_however_little_of_it_is_kept(lengths, kept):
    random = np.random.default_rng(0)
    episodes = [Episode(*random.normal(size=(2, 3 * length, 2))) for length in lengths]
    with patch("dpdt.data.windows.KEPT_MEMORY", kept):
        task = TaskWindows(Trajectories.of(episodes))
    expected, rows = np.vstack([memories(e.observations, e.actions) for e in episodes]), np.arange(task.ends[-1])
    np.testing.assert_allclose(task.memory_at(rows[None, ::-1])[0], expected[::-1], atol=1e-5)
    assert task.memory.size <= kept + len(lengths) * expected.shape[1]


@pytest.mark.parametrize("lengths", [[100] * 500, [50_000], [3] * 9])
def test_a_sample_is_bounded_and_spread_over_the_whole_log(lengths):
    (sample,), steps = sampled([data := numbered(lengths)], 30_000), sum(lengths)
    assert min(steps, 8000) <= len(sample.actions) <= 11_000
    assert all((np.diff(episode.observations, axis=0) == [0, 1]).all() for episode in sample)
    assert (sample.observations.max(0) >= 0.8 * data.observations.max(0)).all()


@given(LENGTHS, st.integers(1, 6))
def test_state_windows_hold_each_state_once_and_nothing_else(lengths, context):
    data = numbered(lengths)
    windows = state_windows(ModelSpec(2, context=context), data.observations, data.episode_ends)
    assert np.array_equal(windows.observations[windows["mask"]], data.observations)
    assert windows.actions is None and windows.returns is None


def test_scaling_keeps_constant_dimensions_tame_and_returns_the_users_units():
    states = [[0, 0.1, 7], [2, 0.1, 8], [4, 0.1, 9]]
    data = TaskWindows(Trajectories.of([Episode(states, [[-90, 5], [10, 5], [100, 5]], [1, 2, 3])]))
    scaling = Scaling({"observations": [3]}, 2, 1)
    scaling.fit([data], Declared(ignored_dims=[2]))
    live = scaling.states(Windows(torch.tensor([4, 1.1, 50])))
    torch.testing.assert_close(live, torch.tensor([1.5**0.5, 1, 0]))
    actions = torch.from_numpy(data.actions)
    assert scaling.actions(actions)[[0, 2], 0].tolist() == [-1, 1]
    torch.testing.assert_close(scaling.to_user_units(scaling.actions(actions)), actions)
    assert scaling.to_user_units(torch.tensor([9.0, 9.0])).tolist() == [100, 5]
    assert (scaling.target_return, scaling.return_scale) == (6, 6)


@given(LENGTHS, st.integers(1, 6))
def test_what_follows_each_step_reaches_its_window(lengths, context):
    """Episodes 0, 2 and 4 terminate, and 0 and 3 have a final observation."""
    data = Trajectories.of(
        replace(e, final_observation=[n, len(e)] if n % 3 == 0 else None, extras={"double": 2 * e.actions})
        for n, e in enumerate(numbered(lengths))
    )
    real = (windows := draw_windows([TaskWindows(data)], np.random.default_rng(0), 50, context))["mask"]
    steps = windows.map(lambda values: values[real])
    number, step = steps.observations.int().T
    is_last = step + 1 == torch.tensor(lengths)[number]
    assert steps["terminations"].equal(is_last & (number % 2 == 0))
    assert steps["has_next"].equal(~is_last | (number % 3 == 0))
    assert steps["next_observations"].int().equal(torch.stack([number, step + steps["has_next"]], dim=1))
    assert (steps["rewards"] == 1).all() and steps["double"].equal(2 * steps.actions)


@given(st.integers(1, 40), st.floats(0.01, 0.99))
def test_each_side_has_an_episode_whatever_their_order(count, share):
    episodes = list(numbered([2] * count))
    used, held = divided(episodes, share)
    assert used and bool(held) == (count > 1) and len(held) <= max(1, max(0.5, share) * count)
    assert all(episode.number == episode.observations[0, 0] for episode in held)
    assert {e.digest() for e in divided(episodes[::-1], share)[1]} == {e.digest() for e in held}


def test_the_share_is_met_and_episodes_that_sort_earlier_move_none_across():
    episodes = list(numbered([2] * 400))
    sides = [{e.digest() for e in divided(episodes[first:], 0.25)[1]} for first in (0, 3, 380)]
    assert 80 < len(sides[0]) < 120
    assert all(
        side == sides[0] & {e.digest() for e in episodes[n:]} for side, n in zip(sides[1:], (3, 380), strict=True)
    )


def test_a_repeated_episode_stays_with_its_copy_and_a_source_keeps_its_numbers():
    first, second = numbered([2, 2])
    episodes = [replace(e, number=n) for n, e in zip((7, 9, 12, 21), (first, first, second, second), strict=True)]
    assert sorted([episode.number for episode in part] for part in divided(episodes, 0.25)) == [[7, 9], [12, 21]]


def test_a_failure_is_held_out_only_where_all_failed():
    failed = [replace(episode, success=False) for episode in numbered([2] * 20)]
    used, held = divided([*failed[2:], *(replace(episode, success=True) for episode in failed[:2])], 0.25)
    assert [episode.success for episode in held] == [True] and len(used) == 19 and divided(failed, 0.25)[1]
