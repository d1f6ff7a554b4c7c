import re
import shutil

import pytest

from dpdt.config.presets import FILES, nearest_preset, preset_values
from dpdt.config.schema import Params
from dpdt.config.yaml_file import edit_yaml, flatten, read_yaml, yaml_text
from dpdt.errors import DpdtError
from dpdt.experiment.params import load_params
from dpdt.stages.keys import plans
from flows.runs.template import edit_params
from tests.toy import ROOT


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("plugins", "data/source", "data/rollouts"):
        (tmp_path / folder).mkdir(parents=True)
    return shutil.copy(ROOT / "params.yaml", tmp_path / "params.yaml")


def planned(path):
    return {each.name: each.plan for each in plans(load_params(path))}


def test_auto_is_the_committed_preset(path):
    assert nearest_preset(flatten(read_yaml(path))) == ("auto", {})


@pytest.mark.parametrize("name", FILES)
@pytest.mark.slow
def test_a_preset_is_valid_keeps_comments_and_can_be_undone(path, name):
    before, comments = read_yaml(path), path.read_text().count("#")
    edit_params(path, preset_values(name.upper()))
    assert nearest_preset(flatten(load_params(path).as_written())) == (name, {})
    assert path.read_text().count("#") == comments
    edit_params(path, preset_values("auto"))
    assert read_yaml(path) == before


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("lr_weights: 0.0001", "lr_weights: 1e-4"),
        lambda text: text.replace("rank: 4", "rank: '4'").replace("lr: 0.01 ", 'lr: "0.01" '),
        lambda text: text.replace("suite: cheetah_vel", "suite: Cheetah-vel").replace(
            "quality: expert", "quality: Expert"
        ),
        lambda text: text.replace("[none, align,", "[None, ALIGN,").replace("device: auto", "device: AUTO"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(path, retype):
    clean, text = planned(path), path.read_text()
    assert retype(text) != text
    path.write_bytes(retype(text).encode())
    found = planned(path)
    assert {**found, "report": None} == {**clean, "report": None}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("prompt_len: auto", "promt_len: 30", "unknown key promt_len: did you mean 'prompt_len'"),
        ("  rank: 4", "  rnak: 4", "unknown key student.rnak: did you mean 'rank'"),
        ("{return_scale: 1000", "{retrun_scale: 1000", "did you mean 'return_scale'"),
        ("prompt_len: auto", "prompt_len: ten", "prompt_len cannot be 'ten': it should be a valid integer"),
        ("prompt_len: auto", "prompt_len: true", "prompt_len cannot be True"),
        ("prompt_len: auto", "prompt_len: 2000", "lower prompt_len"),
        ("prompt_len: auto", "prompt_len: 30\nprompt_len: 10", "duplicate key"),
        ("seeds: [0]", "seeds: 0", "seeds cannot be 0: it should be a list"),
        ("seeds: [0]", "seeds: [0, 0]", "seeds lists a value twice"),
        ("seeds: [0]", "seeds: [0", r"line \d+ is not valid YAML"),
        ("methods: [dpdt]", "methods: [DPDT]", "did you mean 'dpdt'"),
        ("suite: cheetah_vel", "suite: cheeta_vel", "did you mean 'cheetah_vel'"),
        ("suite: cheetah_vel", "suite: custom", "set data.source"),
        ("  quality: expert", "  quality: export", "did you mean 'expert'"),
        ("source: data/source", "source: nowhere", "does not exist"),
        ("prompt_len: auto", "prompt_len: 100000", "prompt_len cannot be 100000"),
        ("width: auto", "width: 1000000", "model.width cannot be 1000000"),
        ("blocks: auto ", "blocks: 4000 ", r"model.blocks \(4000\) need 113 GB|no pretrained weights"),
        ("head: auto", "head: mean_square", "did you mean 'mean_squared'"),
        ("official_goals: 0", "official_goals: 50", "is for Meta-World's suites"),
        ("official_goals: 0", "official_goals: 51", "less than or equal to 50"),
        ("heads: auto", "heads: 16", "no pretrained weights"),
        ("heads: auto", "heads: 7", "multiple of model.heads"),
        ("accumulation: 1", "accumulation: 7", "must divide"),
        ("tuning_tasks: []", "tuning_tasks: [7]", "is unseen"),
        ("episodes: auto", "episodes: many", "evaluate.episodes cannot be 'many'"),
        ("device: auto", "device: gpu", "choose from auto, cpu, cuda"),
    ],
)
def test_a_mistake_is_named(path, old, new, message):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(DpdtError, match=message):
        planned(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 500 + "]" * 500, "nesting"),
        ("#" * 2_000_000, "size in bytes"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "number of values"),
        ("a: &a [*a]", "refers to itself"),
        ("", "key: value"),
    ],
    ids=["deep", "large", "aliases", "cycle", "empty"],
)
def test_yaml_past_the_limits_is_refused(path, text, message):
    path.write_text(text)
    with pytest.raises(DpdtError, match=message):
        read_yaml(path)


@pytest.mark.parametrize(
    ("change", "stages"),
    [
        ({"prompt_len": 10}, {"teachers-dpdt", "train-dpdt"}),
        ({"student.lr_shared": 0.1}, {"train-dpdt"}),
        ({"method_settings.hdt.lr": 0.1}, set()),
        ({"data.episodes": 7}, {"data"}),
        ({"data.quality": "random"}, {"expert", "data"}),
        ({"adapt.match.neighbours": 1}, {"package-dpdt", "adapt-dpdt"}),
        ({"model.blend": True, "guard.max_change": 0.5}, {"package-dpdt"}),
        ({"evaluate.estimate": True}, {"evaluate-dpdt"}),
        ({"evaluate.episodes": 3}, {"evaluate-dpdt"}),
        ({"suites.ant_dir.step_scale": 9}, set()),
    ],
)
@pytest.mark.slow
def test_a_key_reaches_only_the_stages_that_use_it(path, change, stages):
    before = planned(path)
    edit_yaml(path, change)
    assert {name for name, settings in planned(path).items() if settings != before[name]} - {"report"} == stages


@pytest.mark.parametrize(
    ("suite", "asked", "head"),
    [("mt10", "Auto", "mean_absolute"), ("cheetah_vel", "auto", "mean_squared"), ("mt10", "flow", "flow")],
)
def test_the_suite_chooses_a_head_only_when_asked_to(path, suite, asked, head):
    edit_yaml(path, {"suite": suite, "model.head": asked})
    assert planned(path)["train-dpdt"].model.head == head


def test_a_baseline_gets_the_steps_of_teachers_and_student_together(path):
    edit_yaml(path, {"methods": ["dpdt", "hdt"]})
    plan = planned(path)
    assert plan["train-hdt"].steps == plan["teachers-dpdt"].steps + plan["train-dpdt"].steps
    assert plan["teachers-hdt"] is None


@pytest.mark.parametrize(
    ("change", "compares"),
    [({}, True), ({"max_steps": 12}, False), ({"tuning_tasks": [4]}, False), ({"model.pretrained": False}, False)],
)
def test_the_papers_figures_appear_only_where_they_compare(path, change, compares):
    edit_yaml(path, change)
    assert planned(path)["report"].is_papers_protocol == compares


def test_without_rewards_training_and_finetune_only_clone(path):
    edit_yaml(path, {"train.use_rewards": False, "evaluate.estimate": True})
    plan = planned(path)
    assert plan["teachers-dpdt"].rewards is None and not plan["adapt-dpdt"].adaptations["finetune"]["use_rewards"]
    assert plan["evaluate-dpdt"].dynamics_steps is None and plan["teachers-dpdt"].return_token


@pytest.mark.parametrize("change", [{}, {"suites.custom.target_return": 5}, {"adapt.finetune.target_return": 0}])
def test_a_policy_has_a_return_token_only_where_it_is_given_a_return_to_aim_at(path, change):
    edit_yaml(path, change | {"suite": "custom", "data.source": "plugins"})
    assert planned(path)["train-dpdt"].return_token == bool(change)


def test_the_last_snapshot_is_at_the_last_step(path):
    edit_yaml(path, {"train.snapshots": 4})
    plan = planned(path)
    assert (plan["teachers-dpdt"].snapshot_steps, plan["train-dpdt"].snapshot_steps[-2:]) == ((213, 425), (638, 850))


def test_params_yaml_holds_every_key_at_its_default(path):
    everything = {"methods": ["mt_bc", "mt_orl", "soft_prompt", "hdt", "prompt_dt", "dpdt"]}
    edit_yaml(path, everything)
    written = planned(path)
    assert Params().every_suite == load_params(path).suites
    groups = {"suites", "teachers", "student", "method_settings", "adapt"}
    assert flatten(Params().model_dump(exclude=groups)).keys() <= flatten(read_yaml(path)).keys()
    path.write_text(yaml_text(everything | {"guard": None, "train": None, "adapt": None, "suites": None}))
    assert {**planned(path), "report": None} == {**written, "report": None}
    edit_params(path, preset_values("smoke"))
    assert load_params(path).suite_params.return_scale == 500 and load_params(path).model.width == 32


def test_a_built_in_suite_keeps_the_keys_that_are_not_given():
    suite = Params(suite="mt10", suites={"mt10": {"step_scale": 3, "focus_steps": None}}).suite_params
    assert (suite.action_noise, suite.step_scale, suite.focus_steps) == (0.15, 3, None)


def test_no_preset_sets_a_key_that_another_would_leave_behind():
    assert all(read_yaml(file).keys() <= preset_values("quick").keys() for file in FILES.values())


def test_the_reference_names_every_key():
    """A line names a key whole, or names its group first and its last part after that."""
    named = set()
    for line in (ROOT / "docs/params.md").read_text().splitlines():
        if words := re.findall(r"`([\w.<>]+)`", line):
            named |= {*words, *(f"{words[0]}.{word}" for word in words)}
    keys = flatten(read_yaml(ROOT / "params.yaml"))
    general = {re.sub(r"^(suites|method_settings)\.\w+", r"\1.<name>", key) for key in keys}
    assert sorted(general - named) == []
