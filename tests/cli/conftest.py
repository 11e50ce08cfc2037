import pytest

from tests.support.terminal import Terminal


@pytest.fixture
def terminal(tmp_path):
    """Makes a Terminal with these settings, and with an empty data folder unless one is named."""
    made = []

    def make(**settings):
        made.append(Terminal(tmp_path, **{"data_dir": tmp_path / "no-data"} | settings))
        return made[-1]

    yield make
    for one in made:
        one.close()


@pytest.fixture
def cli(terminal, me):
    return terminal(url=me.url, token=me.token)
