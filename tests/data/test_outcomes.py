"""Success and interventions, from every format to the store and out again."""

import json
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

from data_prep.collect import Collector, Job
from data_prep.experts.demonstrator import Demonstrator
from data_prep.lerobot_export import export_lerobot
from data_prep.minari_export import export_minari
from data_prep.stages.collecting import play_once
from dpdt import Episode, write_store
from dpdt.config.schema import SuiteChoice
from dpdt.data import store as writing
from dpdt.data.reading import Store, read_store
from dpdt.data.summary import summarise
from dpdt.envs.registry import build_suite
from dpdt.envs.simulators import Simulators
from tests.data import samples

FIXTURES = Path(__file__).parents[1] / "fixtures"
EPISODES = samples.make_episodes((4, 2, 3))
FLAT = samples.flat_arrays(EPISODES)
# Set in the middle of the first episode, and at the end of the last.
STEPS = np.array([0, 1, 0, 0, 0, 0, 0, 0, 1], bool)
OUTCOMES = [True, False, True]


def outcomes(episodes):
    return [episode.success for episode in episodes]


def with_attributes(path):
    with h5py.File(samples.save_robomimic(path, EPISODES), "a") as file:
        for number, success in enumerate(OUTCOMES):
            file[f"data/demo_{number}"].attrs["success"] = success
    return path


def with_episode_metadata(path):
    samples.save_lerobot(path, EPISODES, version=2)
    rows = [json.dumps({"episode_index": number, "success": success}) for number, success in enumerate(OUTCOMES)]
    (path / "meta/episodes.jsonl").write_text("\n".join(rows))
    return path


WRITERS = {
    "csv": lambda path: samples.save_csv(path, FLAT | {"Success": STEPS}),
    "parquet": lambda path: samples.save_parquet(path, FLAT | {"next.success": STEPS}),
    "parquet lists": lambda path: samples.save_parquet(path, FLAT | {"is_success": STEPS[:, None]}),
    "d4rl": lambda path: samples.save_hdf5(path, FLAT | {"infos/success": STEPS.astype(float)}),
    "npz by episode": lambda path: samples.save_npz(path, FLAT | {"success": np.array(OUTCOMES)}),
    "pickle": lambda path: samples.save_pickle(
        path, [samples.record_of(e) | {"success": s} for e, s in zip(EPISODES, OUTCOMES, strict=True)]
    ),
    "robomimic": with_attributes,
    "lerobot": with_episode_metadata,
}


@pytest.mark.parametrize("name", WRITERS)
def test_success_is_read_wherever_a_format_keeps_it(name, tmp_path, converter):
    assert outcomes(converter.episodes(WRITERS[name](tmp_path / "log"))) == OUTCOMES
    assert "Outcomes: 2 succeeded, 1 failed" in converter.said


def test_minari_success_on_the_last_step_counts_and_at_the_reset_does_not(tmp_path, converter):
    for name, marks in {"last": [0, 0, 0, 0, 1], "reset": [1, 0, 0, 0, 0]}.items():
        source = samples.save_minari(tmp_path / name, EPISODES[:1], infos={"success": np.array(marks, bool)})
        assert outcomes(converter.episodes(source)) == [name == "last"]


def test_spellings_gaps_and_other_names(tmp_path, converter):
    cells = ["", "", "", "YES", "", "", "0.0", "false", "no"]
    source = samples.save_csv(tmp_path / "a.csv", FLAT | {"won": np.array(cells), "success": np.full(9, 0.4)})
    assert outcomes(converter.episodes(source, success_key="won")) == [True, None, False]
    assert outcomes(converter.episodes(source)) == [None] * 3 and "neither true nor false" in converter.said
    assert outcomes(converter.episodes(source, success_key="none")) == [None] * 3 and "warning" not in converter.said
    assert "--success-key" in converter.refusal(source, success_key="victory")
    assert "2 values for 3 episodes" in converter.refusal(samples.save_npz(tmp_path / "b", FLAT | {"success": [1, 0]}))


@pytest.mark.parametrize("buffer_bytes", [1, 10**6])
def test_files_with_and_without_labels_share_a_store(buffer_bytes, tmp_path, converter, monkeypatch):
    monkeypatch.setattr(writing, "BUFFER_BYTES", buffer_bytes)
    for name in ("lift/1", "lift/3", "push"):
        samples.save_csv(tmp_path / f"{name}.csv", FLAT)
    samples.save_csv(tmp_path / "lift/2.csv", FLAT | {"success": STEPS, "is_intervention": STEPS})
    store = converter.store(tmp_path)
    assert store.load("lift").columns["intervention"].tolist() == [0] * 9 + STEPS.tolist() + [0] * 9
    assert not store.load("push").columns["intervention"].any()
    rows = summarise(store)["by_task"]
    assert [(row["successes"], row["failures"], row["success_rate"]) for row in rows] == [(2, 1, 2 / 3), (0, 0, None)]


def test_an_outcome_is_part_of_the_digest(tmp_path):
    for success in (True, False, None):
        write_store(tmp_path / str(success), {"arm": [replace(EPISODES[0], success=success)]})
    assert len({Store(path).digest("arm") for path in tmp_path.iterdir()}) == 3


def test_success_by_step_becomes_the_outcome():
    given = Episode([[0], [1]], [[0], [1]], extras={"success": [1, 0]})
    assert (given.success, given.extras) == (True, {})
    assert outcomes(read_store(FIXTURES / "store_v2_success.zarr")["lift"]) == [True, False]


def test_a_store_of_format_3_opens_whole():
    episodes = read_store(FIXTURES / "store_v3.zarr")["lift"]
    assert outcomes(episodes) == [True, False, None]
    assert [episode.extras["intervention"].tolist() for episode in episodes] == [[0, 1], [0], [0]]


@pytest.mark.parametrize("labels", [OUTCOMES, [True, None, False]])
@pytest.mark.slow
def test_exports_keep_outcomes_and_interventions(labels, tmp_path, converter, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    marked = zip(EPISODES, labels, np.split(STEPS, [4, 6]), strict=True)
    episodes = [replace(episode, success=label, extras={"intervention": steps}) for episode, label, steps in marked]
    store = Store(samples.save_store(tmp_path / "store", episodes))
    export_lerobot(store, tmp_path / "lerobot", 10)
    for exported in (tmp_path / "lerobot", export_minari(store, "lab/arm-v0")):
        assert outcomes(converter.episodes(exported)) == labels
        assert converter.last.load("arm").columns["intervention"].tolist() == STEPS.tolist()


@pytest.mark.slow
def test_collected_episodes_keep_their_outcomes(tmp_path):
    suite = build_suite(SuiteChoice(name="detour"))
    with Simulators(suite) as envs:
        collector = Collector(suite, envs, Demonstrator(), 0, 0, store_clean_actions=False)
        jobs = [Job(suite.tasks[0], 0, skill=1), Job(suite.tasks[0], 1, skill=None)]
        assert outcomes(play_once(collector, jobs, tmp_path / "batch.npz")) == [True, False]
