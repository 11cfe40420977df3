import itertools

import pytest
from harness import Daemon


@pytest.fixture
def daemon(tmp_path):
    """Makes daemons of the test's own, not yet started."""
    made = []

    def make(role, *flags, **options):
        directory = tmp_path / f"{role}{len(made)}"
        directory.mkdir()
        made.append(Daemon(role, directory, *flags, **options))
        return made[-1]

    yield make
    for each in reversed(made):
        each.destroy()
    logs = "".join(each.log.read_text() for each in made if each.log.exists())
    print(logs)
    assert "panicked" not in logs


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    """An installation that a module's tests share."""
    shared = Daemon("up", tmp_path_factory.mktemp("up"))
    try:
        yield shared.start()
    finally:
        shared.destroy()
    assert "panicked" not in shared.log.read_text()


@pytest.fixture(scope="module")
def ecs(up):
    return up.client()


NUMBERS = itertools.count()


@pytest.fixture
def name():
    """No other test's name starts with it."""
    return f"t{next(NUMBERS)}x"
