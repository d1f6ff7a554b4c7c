"""Tunes the image encoder, and runs it over every image once, so that training reads only numbers."""

from dpdt.data.reading import Store
from dpdt.experiment.plans import FeaturesPlan
from dpdt.files import atomic, json_digest, read_json, write_text
from dpdt.stages.layout import DATA, EVIDENCE_STORE, FEATURES, KEPT_FEATURES, PLANS, TRAIN_STORE
from dpdt.stages.runtime import real_project, stage


def main() -> None:
    with stage("features", FeaturesPlan, [DATA]) as run, atomic(FEATURES) as draft:
        write_text(draft / "README.txt", "The image encoder and its features, where cameras are used\n")
        stores = [Store(path) for path in (TRAIN_STORE, EVIDENCE_STORE) if run.work and path.exists()]
        if not run.work or not (run.work.cameras or stores[0].cameras):
            return
        # Imported late, so that a run with no cameras returns at once.
        from dpdt.experiment.encode_images import encode_images

        # Outside DVC's cache, so that as data grows, the same encoder sees only what is new.
        code = json_digest(read_json(PLANS / "features.json") | {"settings": None})[:12]
        encode_images(run.plan, stores, draft, run, real_project() / KEPT_FEATURES / code)


if __name__ == "__main__":
    main()
