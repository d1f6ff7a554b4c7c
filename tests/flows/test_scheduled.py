"""What the flows do to their fields and their environment, with no server."""

import os
import re
from urllib.request import getproxies, proxy_bypass

import pytest

from dpdt.config.presets import FILES
from dpdt.errors import DpdtError
from flows.scheduled.server import bypass_proxy
from tests.flows.helpers import ROOT


@pytest.mark.parametrize(
    ("api", "exempt", "direct"),
    [
        ("http://127.0.0.1:4200/api", {}, []),
        ("http://prefect.invalid:4200/api", {"NO_PROXY": "store.invalid"}, ["prefect.invalid", "store.invalid"]),
        ("https://prefect.invalid/api", {"no_proxy": "store.invalid"}, ["store.invalid"]),
        ("http://127.0.0.1:4200/api", {"no_proxy": "*"}, ["prefect.invalid", "store.invalid"]),
    ],
)
def test_a_proxy_is_kept_for_all_but_loopback_and_a_password_in_the_clear(monkeypatch, api, exempt, direct):
    monkeypatch.setattr(os, "environ", {"HTTPS_PROXY": "http://proxy.invalid"} | exempt)
    bypass_proxy(api)
    hosts = ["127.0.0.1", "localhost", "prefect.invalid", "store.invalid"]
    assert [host for host in hosts if proxy_bypass(f"{host}:4200")] == [*hosts[:2], *direct]
    assert getproxies()["https"] == "http://proxy.invalid"


@pytest.mark.slow
def test_the_forms_have_the_manuals_fields_and_every_preset():
    from flows.scheduled.deployments import form, pipeline, prepare_data, sweep

    manual = (ROOT / "docs/prefect.md").read_text()
    for flow in (prepare_data, pipeline, sweep):
        fields = re.search(rf"^\| `{flow.name}` \|.*?\|(.*?)\|", manual, re.MULTILINE)[1]
        assert re.findall(r"`(\w+)`", fields) == list(form(flow).properties)
    assert set(form(pipeline).properties["preset"]["anyOf"][0]["enum"]) == set(FILES)


@pytest.mark.slow
def test_bad_fields_are_named_and_params_yaml_is_blamed_only_for_its_own_values():
    from flows.scheduled.flows import _blame_form, form_overrides
    from flows.scheduled.tasks import stripped

    with pytest.raises(DpdtError, match="deliver_to should be one line"):
        stripped("deliver_to", "policies\nold")
    assert stripped("methods", ["dptd\n", " "]) == ["dptd"]
    mistyped = "params.yaml: methods cannot hold 'dptd': did you mean 'dpdt'?"
    assert _blame_form(mistyped, {"methods": ["dptd"]}) == mistyped.replace("params.yaml:", "in this run's form,")
    params = {"suite": "custom", "suites": {"cheetah_vel": {}}}
    with pytest.raises(DpdtError, match="there is no suite 'cheeta_vel'; did you mean 'cheetah_vel'"):
        form_overrides(params, None, {"suite": "cheeta_vel"}, None)
    error = "params.yaml: suites.custom.unseen cannot be 3"
    assert _blame_form(error, {"suite": "custom"}) == error
    assert _blame_form(error, {"suites.custom.unseen": 3}).startswith("in this run's form, suites")
