"""`dpdt promote` and `dpdt rollback`."""

import multiprocessing
import os
import shutil
import signal
import sys
from dataclasses import replace

import pytest

import dpdt
from dpdt.evaluation.rows import read_rows, read_table, write_rows
from dpdt.files import write_json
from dpdt.report.about import write_about
from flows.runs.promotion import Deliveries
from tests.flows.helpers import ROOT

NAMES = [f"2026-01-0{day}-050000-run-{day}" for day in (1, 2, 3)]
CHECKPOINT = ROOT / "tests/fixtures/release_0.1/checkpoint"


def write_delivery(folder, *levels):
    """With a return for each seed. A random policy gets -100, and the data 0."""
    for path in (*(f"checkpoints/dpdt-{seed}" for seed in range(len(levels))), "adapted/b"):
        shutil.copytree(CHECKPOINT, folder / path, dirs_exist_ok=True)
    labels = {"suite": "custom", "method": "dpdt", "adaptation": "none", "split": "seen", "task": "a"}
    rows = [{"seed": s, "episode": n, "return": level - n / 9} for s, level in enumerate(levels) for n in range(5)]
    write_rows(folder / "episodes.csv", [labels | row for row in rows])
    yardsticks = dict.fromkeys(["data_success", "random_success", "data_best"]) | {
        "data_return": 0,
        "random_return": -100,
    }
    write_about(folder / "episodes.csv", {"dpdt": ""}, {"a": yardsticks})
    (folder / "params.yaml").write_text("suite: custom\n")
    card = {"method": "dpdt", "checkpoint": "checkpoints/dpdt-0", "adapted": {"b": "adapted/b"}}
    write_json(folder / "card.json", card | {"experiment": folder.name[-5:]})


@pytest.fixture
def folder(tmp_path):
    """The first is live. The second is better, and the third worse."""
    for name, level in zip(NAMES, (-10, -8, -20), strict=True):
        write_delivery(tmp_path / "policies" / name, level)
    assert Deliveries(tmp_path / "policies").consider(tmp_path / "policies" / NAMES[0]).passes
    return tmp_path / "policies"


def live(folder):
    return (folder / "live").readlink().name


def test_only_what_is_no_worse_goes_live_and_rollback_steps_back(folder, command):
    assert "held back: it is worse overall" in command("promote", folder, status=1)
    assert live(folder) == NAMES[0]
    assert NAMES[1] in command("promote", folder, "run-2")
    assert NAMES[2] in command("promote", folder, "--force")
    assert NAMES[1] in command("rollback", folder) and NAMES[0] in command("rollback", folder)
    assert "no earlier delivery" in command("rollback", folder, status=1)
    assert "no delivery 'x'" in command("promote", folder, "x", status=1)
    assert [row["experiment"][-1] for row in read_table(folder / "history.csv")] == list("12321")
    decisions = [row["decision"] for row in read_table(folder / "decisions.csv")]
    assert decisions == ["promoted", "held back", "promoted", "promoted", "rolled back to", "rolled back to"]


def test_another_simulator_cannot_be_compared(folder, command):
    (folder / NAMES[1] / "params.yaml").write_text("suite: custom\nmax_steps: 5\n")
    assert "another suite or simulator" in command("promote", folder, "run-2", status=1)


def test_a_better_policy_whose_columns_are_in_another_order_is_held_back(folder, command):
    agent = dpdt.load(CHECKPOINT)
    agent.policy.origin = replace(agent.policy.origin, observation_names=agent.observation_names[::-1])
    agent.save(folder / NAMES[1] / "checkpoints/dpdt-0", overwrite=True)
    assert "does not fit the live policy's robot" in command("promote", folder, "run-2", status=1)


def test_the_seed_that_is_served_is_the_one_tested(folder):
    write_delivery(folder / NAMES[1], -12, -1, -1)
    assert not Deliveries(folder).consider(folder / NAMES[1]).passes


def test_a_first_policy_that_is_worse_than_random_waits_for_force(tmp_path, command):
    write_delivery(tmp_path / NAMES[0], -125)
    assert "random policy" in command("promote", tmp_path, status=1) and not (tmp_path / "live").exists()
    assert "is live" in command("promote", tmp_path, "--force")


def test_earlier_policies_are_the_standard_until_a_choice_by_hand(folder):
    deliveries, (second, third, fourth) = (
        Deliveries(folder),
        (folder / f"2026-02-0{n}-050000-run-{n}" for n in (2, 3, 4)),
    )
    for delivery, level in ((second, -10.04), (third, -10.08), (fourth, -10.12)):
        write_delivery(delivery, level)
    assert deliveries.consider(second).passes and "an earlier policy" in deliveries.consider(third).reason
    deliveries.force(third)
    assert deliveries.consider(fourth).passes


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("checkpoints/dpdt-0/model.safetensors", "half"),
        ("checkpoints/dpdt-0/checkpoint.json", "half"),
        ("adapted/b/model.safetensors", "half"),
        ("card.json", "half"),
        ("card.json", b"null"),
        ("card.json", b'{"method": "dpdt", "checkpoint": "../elsewhere-0"}'),
        ("card.json", None),
        ("episodes.csv", None),
        ("about.json", "half"),
        ("params.yaml", None),
    ],
)
def test_nothing_goes_live_unless_all_of_it_loads(folder, command, file, content):
    def damage(path):
        whole = path.read_bytes()
        path.unlink() if content is None else path.write_bytes(
            whole[: len(whole) // 2] if content == "half" else content
        )

    damage(folder / NAMES[1] / file)
    assert Deliveries(folder).consider(folder / NAMES[1]).reason.startswith("it does not load")
    assert NAMES[1] in command("promote", folder, "run-2", "--force", status=1) and live(folder) == NAMES[0]
    # The live one is damaged too: it can be left, and not gone back to.
    damage(folder / NAMES[0] / file)
    command("promote", folder, "run-3", "--force")
    assert "does not load" in command("rollback", folder, status=1) and live(folder) == NAMES[2]


def killed_promotion(folder, changes):
    done = []

    def count(event, _):
        if event in ("os.symlink", "os.rename"):
            if len(done) == changes:
                os.kill(os.getpid(), signal.SIGKILL)
            done.append(event)

    sys.addaudithook(count)
    Deliveries(folder).consider(folder / NAMES[1])


@pytest.mark.parametrize("changes", range(4))
def test_after_a_kill_at_any_step_of_a_promotion_the_link_and_both_tables_agree(changes, folder):
    process = multiprocessing.get_context("fork").Process(target=killed_promotion, args=(folder, changes))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL and read_rows(folder / "live/episodes.csv")
    Deliveries(folder).catch_up()
    wanted = NAMES[: 1 + (changes > 1)]
    assert live(folder) == wanted[-1] and not (folder / ".live").is_symlink()
    for table in ("history.csv", "decisions.csv"):
        assert [row["folder"] for row in read_table(folder / table)] == wanted
