import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.scaling import Declared, Scaling
from dpdt.data.windows import TaskWindows, draw_windows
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
    seen = set()
    for states, actions, returns, weights in zip(*(field[0].numpy() for field in vars(windows).values()), strict=True):
        number, first = states[0].astype(int)
        steps = np.arange(first, min(first + context, lengths[number]))
        assert np.array_equal(weights > 0, np.arange(context) < len(steps))
        assert np.array_equal(states[: len(steps)], [[number, step] for step in steps])
        assert np.array_equal(actions[: len(steps), 0], steps)
        assert np.array_equal(returns[: len(steps)], lengths[number] - steps)
        seen.add(number)
    assert seen == set(range(len(lengths)))


@given(LENGTHS, st.integers(1, 6))
def test_state_windows_hold_each_state_once_and_nothing_else(lengths, context):
    data = numbered(lengths)
    windows = state_windows(data.observations, data.episode_ends, context)
    assert np.array_equal(windows.observations[windows.weights > 0], data.observations)
    assert windows.actions is None and windows.returns is None


def test_scaling_keeps_constant_dimensions_tame_and_returns_the_users_units():
    states = [[0, 0.1, 7], [2, 0.1, 8], [4, 0.1, 9]]
    data = TaskWindows(Trajectories.of([Episode(states, [[-90, 5], [10, 5], [100, 5]], [1, 2, 3])]))
    scaling = Scaling(3, 2, 1)
    scaling.fit([data], Declared(ignored_dims=[2]))
    live = scaling.observations(torch.tensor([4, 1.1, 50]))
    torch.testing.assert_close(live, torch.tensor([1.5**0.5, 1, 0]))
    actions = torch.from_numpy(data.actions)
    assert scaling.actions(actions)[[0, 2], 0].tolist() == [-1, 1]
    torch.testing.assert_close(scaling.to_user_units(scaling.actions(actions)), actions)
    assert scaling.to_user_units(torch.tensor([9.0, 9.0])).tolist() == [100, 5]
    assert (scaling.target_return, scaling.return_scale) == (6, 6)
