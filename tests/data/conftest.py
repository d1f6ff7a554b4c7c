from itertools import count

import pytest

from tests.data.checks import Converter


@pytest.fixture
def converter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    return Converter(folder / f"{number}.zarr" for number in count())
