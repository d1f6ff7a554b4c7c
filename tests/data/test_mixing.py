"""Several sources in one store: dimensions by name, rates and weights."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpdt
from data_prep.appending import append
from data_prep.convert import convert
from data_prep.mixing import resampled
from dpdt.config.schema import ReadOptions
from dpdt.data.reading import Store
from dpdt.data.robot import Action, Robot
from dpdt.data.windows import TaskWindows, draw_windows
from tests.data import samples


def log(path, rate=30, names=("hip", "knee"), size=1):
    """Two seconds of one motion."""
    times = np.arange(2 * rate) / rate
    joints = {"hip": np.sin(times), "knee": 2 + times, "toe": times}
    columns = {
        f"{role}_{name}": size * (joints[name] + (role == "action")) for role in ("state", "action") for name in names
    }
    return samples.save_csv(path, {"episode": 0 * times, "time": times} | columns)


def mixed(tmp_path, *sources, weights=(), **options):
    convert(sources, tmp_path / "mixed", ReadOptions(task="t", **options), weights=weights)
    return Store(tmp_path / "mixed")


def test_dimensions_are_matched_by_name_across_formats(tmp_path):
    table, names = log(tmp_path / "a.csv"), ["Knee.pos", "Hip.pos"]
    (first,) = mixed(tmp_path / "alone", table).load("t")
    other = dpdt.Episode(first.observations[:, ::-1], first.actions[:, ::-1])
    dpdt.write_store(tmp_path / "b", {"t": [other]}, observation_names=names, action_names=names)
    ours, theirs = mixed(tmp_path, table, tmp_path / "b", episode_key="episode").load("t")
    assert np.array_equal(ours.observations, theirs.observations) and np.array_equal(ours.actions, theirs.actions)


@pytest.mark.parametrize(("given", "rate"), [(None, 30), (10, 10), (60, 60)])
def test_rates_are_brought_to_the_first_or_the_given_one(given, rate, tmp_path):
    store = mixed(tmp_path, log(tmp_path / "a.csv"), log(tmp_path / "b.csv", 10), rate=given)
    ours, theirs = store.load("t")
    assert store.provenance["rate"] == rate and len(ours) == len(theirs) == 2 * rate
    assert np.abs(ours.observations - theirs.observations)[: -rate // 10].max() < 0.01


@given(st.integers(1, 40), st.sampled_from([5, 10, 25, 30]), st.sampled_from([5, 20, 30]))
def test_resampling_keeps_the_return_the_images_and_a_switch(steps, rate, wanted):
    rows = np.arange(steps)
    images = {"top": np.broadcast_to(rows.astype(np.uint8)[:, None, None, None], (steps, 2, 2, 3))}
    robot = Robot([Action("switch", levels=(0, 1))])
    episode = resampled(dpdt.Episode(rows, rows // 7 % 2, rows, images=images), rate, wanted, robot)
    assert episode.rewards.sum() == pytest.approx(rows.sum(), rel=1e-4) and set(episode.actions[:, 0]) <= {0, 1}
    assert np.abs(np.array(episode.images["top"])[:, 0, 0, 0] - episode.observations[:, 0]).max() <= 0.5


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"names": ("hip", "toe")}, "it has 'state_toe' where a.csv has 'state_knee'"),
        ({"names": ("hip", "knee", "toe")}, "it has 'state_toe' where a.csv has none"),
        ({"size": 57}, "57 times the size of those of a.csv, as in other units"),
        ({"rate": 3000}, "too far to resample"),
    ],
)
def test_a_real_clash_is_refused_by_its_cause(other, words, tmp_path):
    with pytest.raises(dpdt.DpdtError, match=words):
        mixed(tmp_path, log(tmp_path / "a.csv"), log(tmp_path / "b.csv", **other))


def test_a_weight_says_how_much_a_step_counts(tmp_path):
    store = mixed(tmp_path, log(tmp_path / "a.csv"), log(tmp_path / "b.csv", size=-1), weights=[1, 3])
    windows = draw_windows([TaskWindows(store.load("t"))], np.random.default_rng(0), 4000, 1)
    assert float((windows.weights * (windows.observations[..., 1] < 0)).mean()) == pytest.approx(0.75, abs=0.02)


def test_a_mix_grows_and_takes_new_weights(tmp_path):
    sources, store = (
        [log(tmp_path / "a/lift/1.csv").parents[1], log(tmp_path / "b/lift/1.csv", 10).parents[1]],
        tmp_path / "s",
    )

    def weights_after(*weights):
        append(sources, store, ReadOptions(), prune=True, weights=weights)
        return [(len(each), each.extras.get("source_weight", [1])[0]) for each in Store(store).load("lift")]

    assert weights_after(1, 1) == [(60, 1), (60, 1)] and weights_after(1, 2) == [(60, 1), (60, 2)]
    log(tmp_path / "b/lift/2.csv", 15, size=2)
    assert weights_after(1, 2) == [(60, 1), (60, 2), (60, 2)]
