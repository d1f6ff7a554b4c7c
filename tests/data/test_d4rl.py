"""D4RL names, against a stand-in package and a local server."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from data_prep import d4rl
from tests import needs
from tests.data.checks import assert_same_episodes
from tests.data.samples import SAMPLES, make_episodes

EPISODES = make_episodes()
NAME = Path("hopper-medium-v2")


@pytest.fixture
def host(tmp_path, monkeypatch):
    body = SAMPLES["d4rl"](tmp_path / "served", EPISODES).read_bytes()
    host = SimpleNamespace(status=200, body=body, declared=len(body), requests=[], cache=tmp_path / "cache")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            host.requests.append(self.path)
            self.send_response(host.status)
            self.send_header("Content-Length", str(host.declared))
            self.end_headers()
            self.wfile.write(host.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        (tmp_path / "d4rl").mkdir()
        (tmp_path / "d4rl/__init__.py").write_text("raise ImportError('no MuJoCo 2.1')")
        urls = {str(NAME): f"http://127.0.0.1:{server.server_port}/v2/hopper_medium-v2.hdf5"}
        (tmp_path / "d4rl/infos.py").write_text(f"DATASET_URLS = {urls}")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("D4RL_DATASET_DIR", str(host.cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield host
        server.shutdown()


def test_a_name_is_downloaded_once_and_carries_reference_returns(host, converter):
    for _ in range(2):
        store = converter.store(NAME)
        assert_same_episodes(list(store.load("hopper-medium-v2")), EPISODES)
        assert store.provenance["reference_returns"] == {"random": -20.272305, "expert": 3234.3}
    assert host.requests == ["/v2/hopper_medium-v2.hdf5"]
    assert [path.name for path in host.cache.iterdir()] == ["hopper_medium-v2.hdf5"]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"status": 404}, "404"),
        ({"declared": 10**6}, "stopped after"),
        ({"body": b"<html>Sign in</html>"}, "not an HDF5 file"),
    ],
)
def test_a_failed_download_is_not_cached(reply, cause, host, converter):
    vars(host).update(reply)
    assert cause in converter.refusal(NAME)
    assert not list(host.cache.glob("*"))


def test_a_mistyped_name_gets_the_nearest(host, converter):
    assert "did you mean 'hopper-medium-v2'" in converter.refusal(Path("hoper-medium-v2"))
    assert not host.requests


def test_without_the_package_the_message_says_how_to_get_it(monkeypatch, converter):
    monkeypatch.setattr(d4rl, "find_spec", lambda _name: None)
    assert "pip install --no-deps d4rl" in converter.refusal(NAME)


@pytest.mark.parametrize(
    ("names", "expert"),
    [
        (["ant_medium_replay-v2", "ant_expert"], 3879.7),
        (["ant_expert", "hopper_expert"], None),
        (["antmaze-umaze-v2"], None),
    ],
)
def test_local_files_carry_reference_returns_if_all_share_them(names, expert, tmp_path, converter):
    for name in names:
        SAMPLES["d4rl"](tmp_path / f"{name}.hdf5", EPISODES)
    assert converter.store(tmp_path).provenance.get("reference_returns", {}).get("expert") == expert


def test_our_reference_returns_are_the_catalogues():
    needs.d4rl_catalogue()
    catalogue = d4rl.catalogue()
    names = [name for name in catalogue["REF_MIN_SCORE"] if name.split("-")[0] in d4rl.REFERENCE_RETURNS]
    assert len(names) > 60
    for name in names:
        expected = {"random": catalogue["REF_MIN_SCORE"][name], "expert": catalogue["REF_MAX_SCORE"][name]}
        assert d4rl.reference_returns(Path(catalogue["DATASET_URLS"][name]).stem) == expected, name
