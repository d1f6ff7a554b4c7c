"""Episodes that disagree with the rest: which are named, which are left out, and the user's review of them."""

import re
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpdt
from data_prep.appending import append
from data_prep.stages.converting import convert_source
from dpdt.config.schema import ReadOptions, SuiteChoice
from dpdt.data.reading import Store
from dpdt.data.scaling import Declared, Scaling
from dpdt.data.screening.comparing import compare
from dpdt.data.screening.review import Name, decisions, names_in, read_review
from dpdt.data.screening.screened import Screened
from dpdt.data.summary import summarise
from dpdt.data.windows import TaskWindows
from dpdt.experiment.split import Split
from tests import arm
from tests.data import samples
from tests.toy import ROOT
from tools.planted_faults import FAULTS, planted

SESSIONS = ROOT / "tests/fixtures/sessions"
LATER = [6, 7, 8, 9, 10, 11]


def numbers(entries):
    return [entry.name.number for entry in entries]


def split_of(store, review=(), **suite):
    return Split(store, SuiteChoice(name="custom", **suite), 0.25, review=review)


@pytest.mark.parametrize("name", ["clean_arm.csv", "clean_quaternion.csv", "clean_lerobot"])
def test_a_clean_twin_gets_no_warning(name, converter):
    assert summarise(converter.store(SESSIONS / name))["warnings"] == []


@pytest.mark.parametrize(
    ("name", "named", "left_out", "words"),
    [
        ("radians_from_episode_6.csv", LATER, LATER, "state_elbow.*units"),
        ("raw_ticks_in_episode_7.csv", [7], [7], "state_gripper.*episode 7 of raw_ticks"),
        ("recalibrated_from_episode_6.csv", LATER, [], "state_lift.*calibration"),
        ("camera_frozen_in_2_black_in_5", [2, 5], [2, 5], "frozen images in the camera top.*dark images"),
        ("bgr_in_4_5_upside_down_in_6_7", [4, 5, 6, 7], [4, 5, 6, 7], "camera top.*BGR.*turned over"),
        ("quaternion_sign_flips.csv", [], [], "quaternion.*state_qx, state_qy, state_qz and state_qw"),
        ("locked_joint_jitters.csv", [], [], "jitter in state_roll"),
        ("angle_wraps.csv", [], [], "wraps around in action_2"),
        ("sessions_at_30_and_10_fps", [], [], "10 a second, and not 30, in day2"),
    ],
)
def test_a_fault_of_a_session_is_named_and_left_out_if_it_is_plain(name, named, left_out, words, converter):
    screened = Screened(converter.store(SESSIONS / name))
    entries = list(screened.all_entries())
    assert numbers(each for each in entries if each.findings) == named
    assert numbers(each for each in entries if each.is_left_out) == left_out
    assert re.search(words, " ".join(summarise(screened.store)["warnings"]))


@pytest.mark.parametrize("name", ["raw_ticks_in_episode_7.csv", "locked_joint_jitters.csv"])
def test_neither_a_wild_episode_nor_jitter_sets_the_scaling(name, converter):
    def gains(name):
        split = split_of(converter.store(SESSIONS / name))
        data = split.recorded(*split.training_tasks)
        scaling = Scaling({"observations": data.observations.shape[1:]}, data.actions.shape[1], 1)
        scaling.fit([TaskWindows(data)], Declared())
        return scaling.observation_gain.numpy()

    found, clean = gains(name), gains("clean_arm.csv")
    assert found[:4] == pytest.approx(clean, rel=0.15) and found.max() <= 1.15 * clean.max()


@pytest.mark.parametrize("name", ["quaternion_sign_flips.csv", "angle_wraps.csv"])
def test_actions_that_wrap_or_flip_reach_training_smooth(name, converter):
    split = split_of(converter.store(SESSIONS / name))
    (task,) = split.training_tasks
    episodes = list(split.usable(task))
    policy = arm.untrained(episodes, declared=Declared(robot=split.robot), chunk=2)[0]
    windows = policy.draw([TaskWindows(split.usable(task))], np.random.default_rng(0), 5000)
    # In units of each action's range, as the network is taught them.
    taught = policy.targets(windows).unflatten(-1, (2, -1)) * policy.chunking.spread + policy.chunking.mean
    assert windows.chunks.diff(dim=-2)[..., :7].abs().max() > 1 and taught.diff(dim=-2)[..., :7].abs().max() < 0.3


@pytest.mark.parametrize(("reading", "is_dead"), [(3.0, False), (2.5, True)])
def test_a_range_finder_that_meets_nothing_is_not_a_dead_sensor(reading, is_dead):
    ranges = [np.minimum(3, 1 + np.abs(np.arange(30) - 10 - n) / 4) for n in range(11)] + [np.full(30, reading)]
    episodes = [
        replace(each, observations=np.column_stack([each.observations, own]))
        for each, own in zip(arm.sweeps(12), ranges, strict=True)
    ]
    found = compare(episodes, list("abcdef"), [0] * 12)
    assert any(each.is_broken and each.episode == 11 for each in found) == is_dead


@pytest.mark.parametrize("kind", FAULTS)
def test_a_planted_fault_is_named_and_no_other_episode(kind, converter):
    episodes = converter.episodes(SESSIONS / "clean_arm.csv")
    spoiled = planted(episodes, {4: kind}, np.random.default_rng(1))
    assert {each.episode for each in compare(spoiled, "abcdefgh", [0] * 12)} == {4}


@given(st.integers(0, 99), st.integers(4, 9), st.integers(1, 12), st.sampled_from([0, 1e-20, 1, 1e20]))
@pytest.mark.filterwarnings("error")
def test_any_numbers_can_be_compared(seed, count, steps, size):
    random = np.random.default_rng(seed)
    drawn = [size * random.integers(-1, 2, (2, steps + n, 2)) * (random.random(2) < 0.7) for n in range(count)]
    found = compare([dpdt.Episode(*each) for each in drawn], "abcd", random.integers(2, size=count))
    assert all(1 <= each.severity < np.inf for each in found)


def test_a_rare_skill_is_not_left_out_for_being_rare(tmp_path, converter):
    kinds = dict.fromkeys([0, 1], "actions 5 steps late")
    episodes = planted(converter.episodes(SESSIONS / "clean_arm.csv"), kinds, np.random.default_rng(0))

    def fate(name, outcomes):
        labelled = [replace(each, success=success) for each, success in zip(episodes, outcomes, strict=True)]
        dpdt.write_store(tmp_path / name, {"a": labelled})
        return left_out(Store(tmp_path / name))

    assert fate("usual", [True] * 12) == [0, 1] and fate("rare", [True] * 2 + [False] * 10) == []


def reaches(count, seed, *, camera=False):
    """A dot on a plain table goes from anywhere to anywhere, and rests there."""
    random, (rows, columns), episodes = np.random.default_rng(seed), np.mgrid[-1:1:24j, -1:1:24j], []
    for start, goal in random.uniform(-0.8, 0.8, (count, 2, 2)):
        places, actions = [start], []
        for _ in range(30):
            actions.append(np.clip(3 * (goal - places[-1]), -1, 1) + random.normal(0, 0.03, 2))
            places.append(places[-1] + 0.1 * actions[-1])
        places = np.array(places[:-1])
        is_dot = np.hypot(columns - places[:, :1, None], rows - places[:, 1:, None]) < 0.2
        images = {"top": np.where(is_dot[..., None], [220, 30, 30], 200).astype(np.uint8)} if camera else {}
        episodes.append(dpdt.Episode(np.hstack([places, np.tile(goal, (30, 1))]), actions, images=images))
    return episodes


@pytest.mark.parametrize(("count", "camera", "logs"), [(6, False, 30), (12, False, 15), (20, True, 5)])
def test_random_starts_on_a_plain_table_are_no_fault(count, camera, logs):
    found = (compare(reaches(count, seed, camera=camera), "abcdef", [0] * count) for seed in range(logs))
    assert sum(len({each.episode for each in findings}) for findings in found) < 0.02 * count * logs


@pytest.mark.parametrize("columns", [["actions"], ["actions", "observations"]])
def test_a_session_with_an_inverted_gripper_is_left_out(columns, converter):
    episodes = converter.episodes(SESSIONS / "clean_arm.csv")
    for column in columns:
        top = max(getattr(each, column)[:, 3].max() for each in episodes)
        for each in episodes[4:8]:
            getattr(each, column)[:, 3] = top - getattr(each, column)[:, 3]
    found = compare(episodes, "abcdefgh", [0] * 12)
    assert {each.episode for each in found} == {4, 5, 6, 7}
    assert {each.episode for each in found if each.is_broken and each.problem == "an inverted command"} == {4, 5, 6, 7}


def left_out(store, *review):
    return numbers(each for each in Screened(store, review).all_entries() if each.is_left_out)


def test_a_line_about_one_episode_changes_no_other(tmp_path, converter):
    store = converter.store(SESSIONS / "radians_from_episode_6.csv")
    assert left_out(store, ("drop", "0")) == [0, *LATER] and left_out(store, ("keep", "7")) == [6, *LATER[2:]]
    # Unless it was all of the other session that had the fault.
    assert left_out(store, ("drop", "0-5")) == [0, 1, 2, 3, 4, 5]

    episodes = converter.episodes(SESSIONS / "clean_arm.csv")
    episodes = planted(episodes, {4: "actions 5 steps late"}, np.random.default_rng(0))
    dpdt.write_store(tmp_path / "unlabelled", {"a": episodes})
    dpdt.write_store(tmp_path / "labelled", {"a": [replace(e, success=n == 4 or None) for n, e in enumerate(episodes)]})
    assert left_out(Store(tmp_path / "unlabelled"), ("success", "4")) == left_out(Store(tmp_path / "labelled")) == [4]


def test_a_store_is_compared_once_whatever_the_review_and_not_again_after_the_data_stage(tmp_path):
    plan = mock.Mock(source=SESSIONS / "raw_ticks_in_episode_7.csv", more={}, read=ReadOptions(), cameras=None)
    with mock.patch("dpdt.data.screening.screened.compare", wraps=compare) as compared:
        convert_source(plan, tmp_path, tmp_path / "resume")
        store = Store(tmp_path / "train.zarr")
        assert (left_out(store), left_out(store, ("drop", "2")), compared.call_count) == ([7], [2, 7], 1)
        saved = Screened(store).warnings()
        # Findings belong to the episodes that were compared, and not to the path.
        dpdt.write_store(store.path, {"other": arm.sweeps(8)}, overwrite=True)
        assert left_out(Store(store.path)) == [] and compared.call_count == 2
    assert any("episode 7 of raw_ticks" in each for each in saved)


def test_an_unseen_task_has_no_say_in_what_training_keeps(tmp_path):
    def louder(each):
        return replace(each, observations=100 * each.observations, actions=100 * each.actions)

    ours = [*arm.sweeps(5), louder(arm.sweeps(1, seed=1)[0])]
    dpdt.write_store(tmp_path / "a", {"ours": ours, "x": [louder(ours[0])] * 2, "y": map(louder, ours[:2] * 3)})
    assert len(split_of(Store(tmp_path / "a"), unseen=["x", "y"]).recorded("ours")) == 5


def test_episodes_that_a_file_numbers_alike_get_names_of_their_own(tmp_path, converter):
    rows = [("lift", 5), ("lift", 6), ("push", 5), ("push", 6), ("push", 5)]
    (tmp_path / "a.csv").write_text("task,episode,obs,action,done\n" + "".join(f"{t},{n},1,0.5,1\n" for t, n in rows))
    names = [str(name) for each in names_in(converter.store(tmp_path / "a.csv")).values() for name in each]
    assert names == ["a.csv/lift:5", "a.csv/lift:6", "a.csv/push:5", "a.csv/push:6", "a.csv/push:7"]


def test_a_name_lasts_as_its_file_grows_and_other_sources_come(tmp_path, converter):
    def write(*tasks):
        rows = (f"{task},{number}.5,0.5,1\n" for number, task in enumerate(tasks))
        (tmp_path / "logs/a.csv").write_text("task,obs,action,done\n" + "".join(rows))

    def dropped(sources, line):
        (entry,) = (e for e in Screened(converter.store(sources), [("drop", line)]).all_entries() if e.is_left_out)
        return str(entry.name), entry.task

    (tmp_path / "logs").mkdir()
    write("push", "lift", "push")
    assert dropped(tmp_path / "logs", "a.csv:2") == ("a.csv:2", "push")
    write("push", "lift", "push", "lift", "lift")
    assert dropped(tmp_path / "logs", "a.csv:2") == ("a.csv:2", "push")
    store = shutil.copytree(converter.last.path, tmp_path / "old.zarr")
    dpdt.write_store(other := tmp_path / "other.zarr", {"lift": samples.make_episodes(states=1, actions=1)})
    sources = converter.store([store, other], reward_key="none")
    assert left_out(sources, ("drop", "a.csv:2")) == [2] and left_out(sources, ("drop", "other.zarr:1")) == [1]

    first, second = (samples.save_lerobot(tmp_path / name, samples.make_episodes()) for name in ("day1", "day2"))
    assert dropped(first, "day1:2") == dropped([second, first], "day1:2") == dropped(first, "dataset:2")


def test_a_recordings_episodes_go_by_their_own_names_beside_demonstrations(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/recording_v1", tmp_path / "logs")
    (log,), ((task, (recorded,)),) = folder.glob("*.episode"), dpdt.read_store(folder).items()
    shown = replace(recorded, actions=recorded.actions + 1, extras={})
    dpdt.write_store(folder / "shown.zarr", {task: [shown]})
    line = "drop", log.stem
    for grown in (False, True):
        if grown:
            shutil.copy(log, folder / "20000101-000000-000000-abcdef.episode")
        append(folder, tmp_path / "store", ReadOptions(), prune=True)
        entries = list(Screened(store := Store(tmp_path / "store"), [line]).all_entries())
        assert len(entries) == 2 + grown
        assert [str(each.name) for each in entries if each.is_left_out] == [f"logs/{log.stem}:0"]
    assert "Nothing is new; the store holds 3" in append(folder, store.path, ReadOptions(), prune=True)[-1]
    first, second, _ = store.load(task)
    assert not first.extras["action_unknown"].any() and (first.actions == shown.actions).all()
    assert (second.extras["action_unknown"] == recorded.extras["action_unknown"]).all()


ODD = [
    "lift", "Lift", "lift # fast", "lift #", "# 2", "lift:1", "lift:0 # x", "*", "7", " padded ", 'a "quote"', '"',
    "a,b;", ":x", "a/b", "b", "a\\b", "two\nlines", "two%0Alines", "tab\t", "episode 1", "caf\u00e9",
    "cafe\u0301", "<b>&amp;",
]  # fmt: skip


def test_a_name_with_a_hash_is_told_from_a_comment(tmp_path):
    dpdt.write_store(tmp_path / "store", dict.fromkeys(ODD, samples.make_episodes([1, 2])))
    names = names_in(Store(tmp_path / "store"))
    for line in ('drop "lift # fast"', "drop lift # fast:0-5 # both"):
        (tmp_path / "review.txt").write_text(line)
        assert list(decisions(read_review(tmp_path / "review.txt"), names)[0]) == names["lift # fast"]


NAMES = {"lift": [Name(f"{day}/run 3.csv", n) for day in ("mon", "tue") for n in range(4)], "push": [Name("b.csv", 9)]}


def reviewed(tmp_path, text):
    (tmp_path / "review.txt").write_bytes(text.encode())
    return decisions(read_review(tmp_path / "review.txt"), NAMES)


@pytest.mark.parametrize(
    "text",
    [
        "drop mon/run 3.csv:1-3",
        "\ufeff# why\r\n\r\n  DROP\tMon/Run 3.csv : 1, 2 3   # it fell\r\n",
        'Drop;"mon\\run 3.csv";1 \u2013 3;',
        "drop: ./mon/ episodes 1-99",
        "drop mon/run 3.csv:1\ndrop mon/run 3.csv:2-3",
    ],
)
def test_a_review_may_be_typed_in_many_ways(text, tmp_path):
    assert reviewed(tmp_path, text) == (dict.fromkeys(NAMES["lift"][1:4], False), {})


def test_a_later_line_overrules_and_a_number_alone_will_do_if_it_is_one_files(tmp_path):
    kept, succeeded = reviewed(tmp_path, "drop lift\nkeep tue\nsuccess *\nfailure 9")
    assert list(map(kept.get, NAMES["lift"])) == [False] * 4 + [True] * 4
    assert [name for name in succeeded if not succeeded[name]] == NAMES["push"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\nremove 3", "line 2: write one of drop"),
        ("drop", "line 1"),
        ("drop 2", "several files; name one, as in mon/run 3.csv:2"),
        ("drop mon:7", "no such episode"),
        ("drop b.cvs:9", "did you mean 'b.csv'"),
        ("drop " + "1 " * 2000, "length of line 1"),
    ],
)
def test_a_line_that_is_unclear_is_refused(text, words, tmp_path):
    with pytest.raises(dpdt.DpdtError, match=words):
        reviewed(tmp_path, text)


def test_the_review_stands_above_the_checks_and_the_files_labels(converter):
    store = converter.store(SESSIONS / "raw_ticks_in_episode_7.csv")
    split = split_of(store, [("keep", "7"), ("drop", "0-2"), ("success", "3"), ("failure", "4")])
    data = split.recorded(*split.training_tasks)
    assert data.episode_numbers.tolist() == list(range(3, 12)) and data.success[:3].tolist() == [1, 0, -1]
    assert split.screened.warnings() == []
    with pytest.raises(dpdt.DpdtError, match="unseen or dropped"):
        split_of(store, [("drop", "*")])


@pytest.mark.slow
def test_the_report_lists_what_was_left_out_and_why(tmp_path):
    (tmp_path / "review.txt").write_text("drop 2")
    settings = {"data.review": str(tmp_path / "review.txt"), "train.minutes": 0.002, "model.chunk": 1}
    agent = dpdt.train(SESSIONS / "raw_ticks_in_episode_7.csv", settings=settings | {"batch.state_noise": 0})
    assert re.search(r"csv:2<.*the review file drops it.*csv:7<.*far more motion", agent.report, re.DOTALL)
    assert agent.policy.scaling.action_high.max() < 200


@pytest.mark.slow
def test_of_a_real_log_only_the_black_camera_is_named(reference_data, converter):
    (warning,) = Screened(converter.store(reference_data / "lerobot/so101_cloth", image_size=16)).warnings()
    assert warning.startswith("dark images in the camera cam0, unlike the rest: episode 0 of")
