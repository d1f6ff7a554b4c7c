"""Updates plans that came from another machine, or from the cache, to this machine's device and library versions."""

from dpdt.errors import exit_on_error
from dpdt.files import read_json, write_json
from dpdt.stages.key import Device, Key
from dpdt.stages.layout import ASKED_DEVICE, PLANS


def main() -> None:
    with exit_on_error():
        asked = Device(**read_json(ASKED_DEVICE))
        for path in set(PLANS.glob("*.json")) - {ASKED_DEVICE}:
            key = Key(**read_json(path))
            if (here := key.on_this_machine(asked)) != key:
                write_json(path, here.model_dump(mode="json"))


if __name__ == "__main__":
    main()
