"""What holds for every entry of the registry."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_prep.formats import FORMATS
from tests.data.checks import assert_same_episodes, contents, read
from tests.data.samples import SAMPLES, make_episodes

# An ALOHA file holds one episode and no rewards, and a recording may be cut short, so both have their own tests.
pytestmark = pytest.mark.parametrize("name", [name for name in FORMATS if name not in ("aloha", "recording")])
EPISODES = make_episodes()


def main_file(source):
    holders = ["data/main_data.hdf5", "data/chunk-000/file-000.parquet", "arm/observations/c/0/0", "data/actions/0.0"]
    return next(filter(lambda path: path.is_file(), [source, *(source / path for path in holders)]))


def test_it_is_recognised_from_content_and_loses_nothing(name, tmp_path, converter):
    source = SAMPLES[name](tmp_path / "Essai réussi [1] (copy).DAT", EPISODES)
    assert_same_episodes(converter.episodes(source), EPISODES)
    assert f"Read 13 rows from 1 source ({name})" in converter.said
    assert "Stored 13 steps in 3 episodes" in converter.said


def test_it_can_be_named_and_put_in_one_task(name, tmp_path):
    found, _ = read(SAMPLES[name](tmp_path / "log", EPISODES), format=name.upper(), task="my task")
    assert {task for task, _ in found} == {"my task"}


@pytest.mark.slow
def test_the_store_does_not_depend_on_where_the_source_lies(name, tmp_path, converter):
    (tmp_path / "here").mkdir()
    SAMPLES[name](tmp_path / "here" / "log", EPISODES)
    first = converter.store(tmp_path / "here")
    second = converter.store((tmp_path / "here").rename(tmp_path / "there"))
    assert contents(first.path) == contents(second.path)


@pytest.mark.parametrize("harm", ["cut", "emptied", "pointer"])
def test_a_broken_file_is_refused(name, harm, tmp_path, converter):
    source = SAMPLES[name](tmp_path / "log", EPISODES)
    data = main_file(source).read_bytes()
    broken, cause = {
        "cut": (data[: len(data) * 2 // 3], "cut short|cells"),
        "emptied": (b"", "is empty"),
        "pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
    }[harm]
    main_file(source).write_bytes(broken)
    message = converter.refusal(source)
    assert any(words in message for words in ("damaged" if name == "store" else cause).split("|"))


def test_a_key_that_is_not_there_is_named(name, tmp_path, converter):
    assert "--state-keys" in converter.refusal(SAMPLES[name](tmp_path / "log", EPISODES), state_keys=["pose"])


@settings(max_examples=4)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(2, 12), st.integers(1, 12))
def test_episodes_of_any_lengths_and_widths_are_read_as_written(name, tmp_path_factory, lengths, states, actions):
    episodes = make_episodes(lengths, states=states, actions=actions)
    found, _ = read(SAMPLES[name](tmp_path_factory.mktemp("any") / "log", episodes))
    assert_same_episodes([episode for _, episode in found], episodes)
