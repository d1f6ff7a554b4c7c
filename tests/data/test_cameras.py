"""Images, from each format that has them into a store and out again."""

import io
import json
import sys
from dataclasses import replace

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_prep.convert import convert
from data_prep.formats.lerobot_cameras import Clip
from data_prep.lerobot_export import export_lerobot, write_video
from dpdt import DpdtError, Episode, write_store
from dpdt.config.schema import ReadOptions
from dpdt.data.frame_archive import ArchiveWriter, FrameArchive, encoded
from dpdt.data.frames import Frames
from dpdt.data.reading import Store
from dpdt.data.summary import summarise
from tests.data import samples
from tests.data.checks import assert_same_episodes, contents
from tests.toy import ROOT

EPISODES = samples.filmed(samples.make_episodes((5, 14, 7)), ("top", "wrist"))
VIDEO = "videos/observation.images.wrist/chunk-000/file-001.mp4"


def assert_same_images(found, expected, tolerance=0):
    for ours, theirs in zip(found, expected, strict=True):
        assert list(ours.images) == list(theirs.images)
        for camera, frames in theirs.images.items():
            np.testing.assert_allclose(np.asarray(ours.images[camera], int), np.asarray(frames, int), atol=tolerance)


@pytest.fixture
def dataset(tmp_path):
    write_store(tmp_path / "store", {"Pick the cube": EPISODES}, action_names=["pan", "lift"])
    export_lerobot(Store(tmp_path / "store"), tmp_path / "dataset", 30)
    return tmp_path / "dataset"


@pytest.mark.parametrize("name", ["store", "robomimic", "diffusion_policy", "diffusion_policy_zip"])
def test_images_are_kept_exactly_or_left_out(name, tmp_path, converter):
    source = samples.SAMPLES[name](tmp_path / "log", EPISODES)
    assert_same_images(converter.episodes(source), EPISODES)
    assert converter.store(source, cameras=["wrist"], image_size=12).cameras == {"wrist": [8, 12]}
    assert converter.store(source, cameras=[]).cameras == {}
    assert "no camera 'side'" in converter.refusal(source, cameras=["side"])


@pytest.mark.parametrize("source", sorted((ROOT / "tests/fixtures/makers").iterdir()), ids=lambda path: path.name)
def test_files_that_their_makers_own_writers_made_of_these_episodes(source, converter):
    found = converter.episodes(source)
    assert_same_images(found, samples.filmed(EPISODES, ("top", "wrist"), (64, 96)), 8)
    for ours, theirs in zip(found, EPISODES, strict=True):
        assert (ours.observations == theirs.observations).all() and (ours.actions == theirs.actions).all()


def test_libero_gives_its_sentence_and_rate_and_each_action_the_observation_before_it(tmp_path, converter):
    found = converter.episodes(samples.save_robomimic(tmp_path / "a_demo.hdf5", EPISODES, sentence='"open the drawer"'))
    assert (converter.last.tasks, converter.last.provenance["rate"]) == (["open the drawer"], 20)
    before = [each.part(0, len(each) - 1) for each in EPISODES]
    assert_same_images(found, before)
    for ours, seen, saved in zip(found, before, EPISODES, strict=True):
        assert_same_episodes([ours], [replace(saved.part(1, len(saved)), observations=seen.observations)])
        assert (ours.final_observation == saved.observations[-1]).all()


def test_videos_are_not_passed_over_for_want_of_the_extra(dataset, converter, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert "cameras extra" in converter.refusal(dataset) and converter.store(dataset, cameras=[]).cameras == {}


def test_maniskill_keeps_its_cameras_and_last_state_and_not_their_calibration(tmp_path, converter):
    episodes = samples.filmed(EPISODES, ["base"])
    found = converter.episodes(samples.save_maniskill(tmp_path / "trajectory.h5", episodes))
    assert_same_episodes(found, episodes)
    assert_same_images(found, [replace(each, images={"rgb": each.images["base"]}) for each in episodes])
    assert all((each.final_observation == 1).all() for each in found)


def test_a_video_with_open_gops_is_read_from_any_frame(tmp_path):
    import av

    with av.open(tmp_path / "a.mp4", "w") as video:
        settings = "keyint=8:min-keyint=8:open-gop=1:bframes=3:b-adapt=0:scenecut=0:log-level=none:pools=none"
        stream = video.add_stream("libx265", 30, {"x265-params": settings}, width=64, height=64)
        for grey in range(0, 240, 8):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((64, 64, 3), grey, np.uint8))))
        video.mux(stream.encode())
    clip = Clip(tmp_path / "a.mp4", "the video", 30, 30)
    assert [round(next(clip.images(range(row, 30))).mean() / 8) for row in range(30)] == list(range(30))


def test_aloha_files_are_episodes_of_their_folders_task_compressed_or_not(tmp_path, converter):
    for number, episode in enumerate(EPISODES):
        samples.save_aloha(tmp_path / f"fold_towel/episode_{number}.hdf5", episode)
    expected = [replace(episode, rewards=None, terminated=False) for episode in EPISODES]
    assert_same_episodes(converter.episodes(tmp_path), expected)
    assert converter.last.tasks == ["fold_towel"] and "(aloha)" in converter.said
    with h5py.File(tmp_path / "fold_towel/episode_1.hdf5", "a") as file:
        rows = []
        for image in file.pop("observations/images/top")[:]:
            Image.fromarray(image[..., ::-1]).save(content := io.BytesIO(), "jpeg")
            rows.append(np.frombuffer(content.getvalue().ljust(2000, b"\0"), np.uint8))
        file["observations/images/top"] = rows
    assert_same_images(converter.episodes(tmp_path), EPISODES, 4)


def test_an_export_to_lerobot_converts_back(dataset, converter):
    found = converter.episodes(dataset)
    assert_same_episodes(found, EPISODES)
    assert_same_images(found, EPISODES, 6)
    assert (converter.last.tasks, converter.last.action_names) == (["Pick the cube"], ["pan", "lift"])


def merged_by(dataset):
    """What LeRobot's `validate_all_metadata` compares before it merges two datasets."""
    info = json.loads((dataset / "meta/info.json").read_text())
    return info["fps"], info["robot_type"], info["features"]


def test_an_export_has_the_features_and_the_codec_of_its_lerobot_source(tmp_path, converter):
    import av

    source = ROOT / "tests/fixtures/makers/lerobot_0.4.4"
    episodes, out = converter.episodes(source), tmp_path / "out"
    assert export_lerobot(converter.last, out) == [] and merged_by(out) == merged_by(source)
    ours, theirs = (pq.read_schema(each / "data/chunk-000/file-000.parquet") for each in (out, source))
    assert sorted(ours.names) == sorted(theirs.names)
    with av.open(out / VIDEO) as video:
        assert video.streams.video[0].codec_context.codec.canonical_name == "av1"
    found = converter.episodes(out)
    assert_same_episodes(found, episodes)
    assert_same_images(found, episodes, 6)
    (warning,) = export_lerobot(converter.store(source, cameras=["top"]), tmp_path / "blind")
    assert "will not merge" in warning and "observation.images.wrist" in warning


def test_an_export_splits_the_state_and_keeps_images_and_outcomes_as_its_source_has_them(tmp_path, converter):
    episodes = samples.filmed(samples.make_episodes(actions=1))
    source = samples.save_lerobot(tmp_path / "a", episodes)
    columns = pq.read_table(file := source / "data/chunk-000/file-000.parquet").to_pydict()
    columns["observation.environment_state"] = [[7.0, 8.0]] * 13
    columns["image"] = [{"bytes": encoded(image)[1]} for each in episodes for image in each.images["top"]]
    samples.save_parquet(file, columns)
    described = {"episode_index": [0, 1, 2], "success": [True, False, None]}
    samples.save_parquet(source / "meta/episodes/chunk-000/file-000.parquet", described)
    arrays = {key: np.array(values) for key, values in columns.items()}
    features = {key: {"dtype": str(values.dtype), "shape": [np.size(values[0])]} for key, values in arrays.items()}
    features["image"] = {"dtype": "image", "shape": [16, 24, 3]}
    info = {"codebase_version": "v3.0", "fps": 10, "robot_type": "koch", "features": features}
    (source / "meta/info.json").write_text(json.dumps(info))
    stored, out = converter.episodes(source), tmp_path / "out"
    assert export_lerobot(converter.last, out) == [] and merged_by(out) == merged_by(source)
    found = converter.episodes(out)
    assert_same_episodes(found, stored)
    assert_same_images(found, stored)
    assert [each.success for each in found] == described["success"]


def test_lerobot_v2_has_a_video_an_episode(tmp_path, converter):
    episodes = samples.filmed(samples.make_episodes())
    folder = samples.save_lerobot(tmp_path / "a", episodes, version=2)
    (folder / "meta/info.json").write_text(
        json.dumps(json.loads((folder / "meta/info.json").read_text()) | {"fps": 30})
    )
    (videos := folder / "videos/chunk-000/observation.images.top").mkdir(parents=True)
    for number, episode in enumerate(episodes):
        write_video(episode.images["top"], videos / f"episode_{number:06}.mp4", 30, (16, 24))
    assert_same_images(converter.episodes(folder), episodes, 6)


@given(st.integers(0, 13), st.integers(1, 14))
def test_any_stretch_of_a_shared_video_gives_its_own_frames(tmp_path_factory, first, count):
    path, frames = tmp_path_factory.getbasetemp() / "shared.mp4", EPISODES[1].images["top"]
    if not path.exists():
        write_video(frames, path, 30, (16, 24))
    count = min(count, 14 - first)
    clip = Clip(path, "clip", count, 30, first / 30, (first + count) / 30)
    assert clip.spare_frames() == 0
    np.testing.assert_allclose(np.array(list(clip.images(range(count))), int), frames[first : first + count], atol=6)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:300]), "cut short"),
        (lambda path: write_video(EPISODES[1].images["wrist"][:9], path, 30, (16, 24)), "9 frames for 14 steps"),
        (lambda path: write_video(EPISODES[1].images["wrist"], path, 15, (16, 24)), "does not line up"),
    ],
)
def test_a_bad_video_is_refused_by_episode_and_camera(harm, cause, dataset, converter):
    harm(dataset / VIDEO)
    message = converter.refusal(dataset)
    assert "episode 1, camera wrist" in message and cause in message
    assert len(converter.episodes(dataset, cameras=["top"])) == 3


def test_an_interrupted_conversion_decodes_only_what_it_lacks(dataset, tmp_path, converter, monkeypatch):
    images, decoded = Clip.images, []

    def counted(clip, rows):
        decoded.append(clip.called)
        if len(decoded) == 5:
            raise KeyboardInterrupt
        return images(clip, rows)

    monkeypatch.setattr(Clip, "images", counted)
    with pytest.raises(KeyboardInterrupt):
        convert(dataset, tmp_path / "out", ReadOptions())
    assert not (tmp_path / "out").exists()
    convert(dataset, tmp_path / "out", ReadOptions())
    assert len(decoded) == 7 and not list(tmp_path.glob(".*"))
    assert contents(tmp_path / "out") == contents(converter.store(dataset).path)


def test_a_damaged_reel_is_refused(tmp_path):
    reel = next(samples.save_store(tmp_path / "a", EPISODES).glob("arm/frames/*.zip"))
    reel.write_bytes(reel.read_bytes()[:-1])
    with pytest.raises(DpdtError, match="missing or damaged"):
        summarise(Store(tmp_path / "a"))


@given(st.integers(0, 2**16), st.integers(1, 255))
def test_one_image_of_a_damaged_reel_is_the_true_one_or_is_refused(tmp_path_factory, place, flip):
    images = np.random.default_rng(0).integers(256, size=(3, 4, 4, 3), dtype=np.uint8)
    path = ArchiveWriter().write(Frames.of("top", images), tmp_path_factory.mktemp("reel")).path
    assert all((FrameArchive(path).shrunk(row, 4) == images[row]).all() for row in range(3))
    content = bytearray(path.read_bytes())
    content[place % len(content)] ^= flip
    path.write_bytes(content)
    for row in range(3):
        try:
            assert (FrameArchive(path).shrunk(row, 4) == images[row]).all()
        except DpdtError as error:
            assert "missing or damaged" in str(error)


def test_images_must_line_up_with_steps():
    with pytest.raises(DpdtError, match="camera top has 3 frames for 2 steps"):
        Episode([1, 2], [1, 2], images={"top": np.zeros((3, 4, 4, 3), np.uint8)})


@given(st.slices(14).filter(lambda part: (part.step or 1) > 0))
def test_frames_slice_as_an_array_does(part):
    array = np.asarray(EPISODES[1].images["top"])
    assert [each.tolist() for each in Frames.of("top", array)[part]] == array[part].tolist()


def test_a_depth_camera_is_kept_when_named_and_is_the_same_in_millimetres_and_metres(tmp_path):
    millimetres = np.random.default_rng(0).integers(300, 1500, (6, 40, 40), np.uint16)
    millimetres[:, 0, :3] = 0, 1000, 1005
    with h5py.File(tmp_path / "episode_0.hdf5", "w") as file:
        file["observations/qpos"], file["action"] = np.random.default_rng(1).random((2, 6, 3))
        file["observations/images/top_depth"], file["terminals"] = millimetres, np.arange(6) == 5
    convert(tmp_path / "episode_0.hdf5", tmp_path / "blind", ReadOptions())
    assert not Store(tmp_path / "blind").cameras
    convert(tmp_path / "episode_0.hdf5", tmp_path / "store", ReadOptions(), cameras=["top_depth"])
    (episode,) = (store := Store(tmp_path / "store")).load(store.tasks[0])
    expected = np.asarray(Frames.of("top_depth", millimetres / 1000))
    np.testing.assert_allclose(np.asarray(episode.images["top_depth"], int), expected, atol=1)
    unread, near, farther = expected[0, 0, :3].tolist()
    assert unread == [0, 0, 0] and near != farther
