import numpy as np
import pytest

from data_prep.convert import convert
from data_prep.formats.base import Reading
from data_prep.inputs import Input
from dpdt.config.schema import ReadOptions
from dpdt.data.reading import Store
from dpdt.errors import DpdtError


class Converter:
    """Converts to a new destination each time, and keeps what was said."""

    def __init__(self, destinations):
        self.destinations = destinations
        self.said = ""

    def store(self, source, cameras=None, **options):
        destination = next(self.destinations)
        self.said = "\n".join(convert(source, destination, ReadOptions(**options), cameras=cameras))
        self.last = Store(destination)
        return self.last

    def episodes(self, source, **options):
        store = self.store(source, **options)
        return [episode for task in store.tasks for episode in store.load(task)]

    def refusal(self, source, cameras=None, **options):
        """The message, once it is known to be one line that names the source, with nothing left behind."""
        destination = next(self.destinations)
        before = set(destination.parent.iterdir())
        with pytest.raises(DpdtError) as raised:
            convert(source, destination, ReadOptions(**options), cameras=cameras)
        message = str(raised.value)
        assert str(source) in message and "\n" not in message
        assert set(destination.parent.iterdir()) == before
        # The folder is named after the test, so it must not satisfy a search for the cause.
        return message.replace(str(source.parent), "")


def read(source, **options):
    """Each episode with its task, and the record of the reading. Far quicker than writing a store."""
    reading = Reading(ReadOptions(**options))
    return list(Input(source, source.name, "task").episodes(reading)), reading


def assert_same_episodes(found, expected):
    assert [(len(e), e.terminated) for e in found] == [(len(e), e.terminated) for e in expected]
    for ours, theirs in zip(found, expected, strict=True):
        for field in ("observations", "actions", "rewards"):
            np.testing.assert_array_equal(getattr(ours, field), getattr(theirs, field), strict=True)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
