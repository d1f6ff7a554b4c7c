"""Runs the image encoder over every picture once, so that training reads only numbers."""

from dpdt.experiment.plans import FeaturesPlan
from dpdt.files import atomic, write_json
from dpdt.stages.layout import DATA, EYES, FEATURES
from dpdt.stages.runtime import stage


def main() -> None:
    with stage("features", FeaturesPlan, [DATA]) as run, atomic(FEATURES) as draft:
        if run.work:
            # Imported late, so that a run with no cameras returns at once.
            from dpdt.experiment.encode_images import write_features

            write_features(run, draft)
        else:
            write_json(draft / EYES.name, None)


if __name__ == "__main__":
    main()
