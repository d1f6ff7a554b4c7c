"""Each method is one short recipe. No code below this package knows a method's name."""

from dpdt.adaptation import ADAPTATIONS, BUILT_IN
from dpdt.adaptation.base import Adaptation
from dpdt.errors import DpdtError, nearest_choice
from dpdt.methods.decomposed import DPDT, DPDT_F, DPDT_WP
from dpdt.methods.hdt import HDT
from dpdt.methods.multitask import MT_BC, MT_ORL
from dpdt.methods.prompt_dt import PROMPT_DT
from dpdt.methods.recipe import Method
from dpdt.methods.soft_prompt import SOFT_PROMPT
from dpdt.plugins import register

METHODS = {
    "mt_bc": MT_BC,
    "mt_orl": MT_ORL,
    "soft_prompt": SOFT_PROMPT,
    "hdt": HDT,
    "prompt_dt": PROMPT_DT,
    "dpdt_wp": DPDT_WP,
    "dpdt": DPDT,
    "dpdt_f": DPDT_F,
}


def register_method(name: str, method: Method) -> None:
    """Registers a plugin's method. Once listed in `methods`, it runs with `method_settings.<name>` as its settings."""
    register("method", METHODS, name, method)


def adaptation_of(method: str, name: str) -> Adaptation | None:
    """Returns the method's form of an adaptation, or None if it has none. A plugin's serves every method."""
    general = None if name in BUILT_IN else ADAPTATIONS.get(name)
    if general and general.wherever and not adaptation_of(method, general.wherever):
        general = None
    return METHODS[method].own_adaptation(name) or general


def required_adaptation(method: str, name: str) -> Adaptation:
    if name not in ADAPTATIONS:
        raise DpdtError(f"there is no adaptation {name!r}; {nearest_choice(name, ADAPTATIONS)}")
    if method not in METHODS:
        raise DpdtError(f"the method {method} is not loaded; import the plugin that registers it")
    if (adaptation := adaptation_of(method, name)) is None:
        raise DpdtError(f"the method {method} has no {name}; it has {', '.join(METHODS[method].adaptations)}")
    return adaptation
