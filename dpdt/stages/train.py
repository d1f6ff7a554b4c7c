"""Runs a method's recipe (`train`), or that of its teachers (`teachers`)."""

import sys

from dpdt.files import atomic, write_json
from dpdt.stages.layout import RECORD, TRAIN_STORE, cell_output
from dpdt.stages.runtime import cell_arguments, say, stage


def main() -> None:
    part, (name, seed) = sys.argv[1], cell_arguments()
    inputs = [TRAIN_STORE, cell_output("teachers", name, seed)] if part == "train" else [TRAIN_STORE]
    with stage(f"{part}-{name}", inputs, seed) as run, atomic(cell_output(part, name, seed)) as draft:
        if run.settings:
            # Imported late, so that a method with no teachers returns at once.
            from dpdt.stages.recipe_run import run_recipe

            run_recipe(run, part, name, seed, draft)
        else:
            say(f"teachers: {name} has none here")
            write_json(draft / RECORD, {"skipped": f"{name} has no teachers here", "steps": 0, "losses": {}})


if __name__ == "__main__":
    main()
