import contextlib
import itertools
import os

import pytest

from database import PASSWORD, Postgres, give_keys
from harness import Daemon
from steps import reaches
from testhost import Host, Site, namespace

# Those of which containerd runs every test that is not `only_docker`.
ON_CONTAINERD = """commands deploy durability endpoints exec functions images log_shipping networks ordering
secrets services settings task_roles tasks vpc_guards containerd"""


def pytest_addoption(parser):
    parser.addoption("--runtime", choices=["docker", "containerd"], default="docker")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if config.getoption("runtime") == "docker":
            return not item.get_closest_marker("only_containerd")
        is_listed = item.path.stem.removeprefix("test_") in ON_CONTAINERD.split()
        return is_listed and not item.get_closest_marker("only_docker")

    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session", autouse=True)
def installed(request):
    """An agent on containerd makes a bridge, so all of that run is on a test host."""
    if request.config.getoption("runtime") == "docker":
        yield None
        return
    request.getfixturevalue("root")
    os.environ["HOMEPORT_RUNTIME"] = "containerd"
    with entered() as made:
        yield made


@contextlib.contextmanager
def entered():
    with namespace(), contextlib.closing(Host()) as made, pytest.MonkeyPatch.context() as patch:
        for name, value in made.env.items():
            patch.setenv(name, value)
        yield made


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
    assert PASSWORD not in logs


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


# Workers share a Docker, so each has numbers of its own.
NUMBERS = itertools.count(1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))


@pytest.fixture
def name():
    """No other test's name starts with it."""
    return f"t{next(NUMBERS)}x"


@pytest.fixture
def free_host(ecs):
    yield
    for task in ecs.list_tasks()["taskArns"]:
        ecs.stop_task(task=task)
    for task in ecs.list_tasks(desiredStatus="STOPPED")["taskArns"]:
        reaches(ecs, task, "STOPPED")


@pytest.fixture(scope="session")
def root():
    if os.geteuid() != 0:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this test needs root")


@pytest.fixture(scope="module")
def host(root):
    """The test is inside it, and its Docker is the one that `docker` and agents use."""
    with entered() as made:
        yield made


@pytest.fixture(scope="module")
def site(root):
    with namespace(), contextlib.ExitStack() as cleanup:
        made = Site(cleanup)
        for _ in range(3):
            made.add_host()
        yield made


@pytest.fixture(scope="module")
def postgres():
    with contextlib.closing(Postgres()) as made:
        yield made


@pytest.fixture
def servers(postgres, daemon, name):
    """Starts servers on the empty database `name`. The first leads."""

    def start(count, *flags, **options):
        flags = f"--store={postgres.create(name)}", *flags
        made = [daemon("server", *flags, **options) for _ in range(count)]
        for each in made:
            if "HOMEPORT_TLS" in each.env:
                each.with_tls()
            (each if each is made[0] else give_keys(made[0], each)).start()
        return made

    return start
