"""Three servers, PostgreSQL and three hosts, each in a namespace, and the faults that befall them."""

import contextlib
import errno
import json
import signal
import subprocess
import time

from database import Postgres, give_keys, leader, metric
from harness import Daemon, wait_for
from identities import join_flags
from steps import awslogs, container, reaches, register, run
from testhost import Site

# The database's own record of who wrote, and who held the lease then. Nothing trims it.
WITNESS = """
CREATE TABLE public.witness (n serial, revision bigint, previous bigint, epoch bigint, lease bigint);
GRANT ALL ON public.witness, public.witness_n_seq TO app;
CREATE FUNCTION public.witness() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.witness (revision, previous, epoch, lease)
    SELECT NEW.revision, NEW.previous, NEW.epoch, epoch FROM homeport.head;
    RETURN NULL;
END $$;
CREATE TRIGGER witness AFTER INSERT ON homeport.commits FOR EACH ROW EXECUTE FUNCTION public.witness();
"""


class Installation:
    def __init__(self, cleanup, directory, profile):
        self.cleanup, self.directory, self.profile = cleanup, directory, profile
        self.site = site = Site(cleanup)
        machine = site.add_machine()
        self.postgres = Postgres(site.address(machine), machine, size="400m")
        cleanup.callback(self.postgres.close)
        store, self.servers = self.postgres.create("chaos"), []
        for number in range(3):
            flags = f"--store={store}", "--settle=1s", "--logs-max-size=20m"
            server = self.daemon("server", number, site.add_machine(), *flags)
            server.env["HOMEPORT_LISTEN"] = f"{site.address(server.wrapper)}:7327"
            server.url = f"https://{server.env['HOMEPORT_LISTEN']}"
            self.servers.append((give_keys(self.servers[0], server) if number else server).start())
        self.postgres.sql(WITNESS, "chaos")

        first = self.servers[0]
        wait_for(lambda: first.output("status", "--servers").count("STANDBY") == 2)
        flags, self.agents = join_flags(first, "--uses=3"), []
        for number in range(3):
            site.add_host()
            host = site.hosts[-1]
            self.agents.append(self.daemon("agent", number, host.wrapper, *flags))
            self.agents[-1].env["DOCKER_HOST"] = host.address
            self.agents[-1].start()
            command = ["docker", "-H", host.address, "events", "--format={{json .}}"]
            with (directory / f"events{number}").open("w") as file:
                watcher = cleanup.enter_context(subprocess.Popen(command, stdout=file))
            cleanup.callback(watcher.kill)
        self.settle()

    def daemon(self, role, number, wrapper, *flags):
        (self.directory / f"{role}{number}").mkdir()
        made = Daemon(role, self.directory / f"{role}{number}", *flags, profile=self.profile)
        made.wrapper = wrapper
        self.cleanup.callback(made.stop, signal.SIGKILL)
        return made

    def settle(self):
        """Waits until every part works. A server that was started during an outage has ended."""

        def is_whole():
            if not self.postgres.revive():
                return False
            for server in self.servers:
                if server.process.poll() is not None:
                    server.launch()
            agents = [metric(server, "connected_agents") for server in self.servers]
            return None not in agents and 3 in agents

        wait_for(is_whole, 120)

    def commits(self):
        rows = self.postgres.sql("SELECT json_agg(witness ORDER BY n) FROM witness", "chaos")
        return json.loads(rows)

    def container_events(self):
        lines = [
            it for file in self.directory.glob("events?") for it in file.read_text().splitlines()
        ]
        return [event for event in map(json.loads, lines) if event["Type"] == "container"]


@contextlib.contextmanager
def ended(daemon, how):
    daemon.stop(how)
    yield
    daemon.launch()


@contextlib.contextmanager
def frozen(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    yield
    daemon.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def cut(wrapper, addresses):
    """Packets vanish both ways. What was sent meanwhile arrives afterwards."""
    table, others = "inet cut", ", ".join(addresses)
    chains = [
        f"chain {hook} {{ type filter hook {hook} priority 0; ip {end} {{ {others} }} drop; }}\n"
        for hook, end in [("input", "saddr"), ("output", "daddr")]
    ]
    rules = f"table {table} {{\n{''.join(chains)}}}\n"
    subprocess.run([*wrapper, "nft", "-f", "-"], input=rules, text=True, check=True)
    yield
    subprocess.run([*wrapper, "nft", f"delete table {table}"], check=True)


@contextlib.contextmanager
def database_down(postgres, how):
    postgres.stop(how)
    yield
    postgres.launch()


@contextlib.contextmanager
def disk_full(postgres):
    ballast = postgres.data / "ballast"
    try:
        with ballast.open("wb", buffering=0) as file:
            while file.write(bytes(1 << 20)):
                pass
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    yield
    ballast.unlink()


@contextlib.contextmanager
def flood(own, history):
    """Three containers print as fast as they can."""

    def epoch():
        return own.postgres.sql("SELECT epoch FROM homeport.head", "chaos")

    def stored():
        return int(own.postgres.sql("SELECT coalesce(max(id), 0) FROM homeport.chunks", "chaos"))

    ecs, before, chunks = leader(own.servers).client(), epoch(), stored()
    script = "head -c 8000000 /dev/urandom | base64"
    loud = container(script, logConfiguration=awslogs("flood", create_group="true"))
    tasks = [run(ecs, register(ecs, "flood", loud)) for _ in range(3)]
    yield
    for task in tasks:
        reaches(ecs, task, "STOPPED")
    history.add("flood", epochs=[before, epoch()], chunks=stored() - chunks)


def faults(own, history):
    """Each is given a server, which is most often the leader, and an agent."""
    site, postgres = own.site, own.postgres
    peers = [site.address(it.wrapper) for it in own.servers]
    return {
        "kill a server": lambda server, _: ended(server, signal.SIGKILL),
        "stop a server": lambda server, _: ended(server, signal.SIGTERM),
        "freeze a server": lambda server, _: frozen(server),
        "isolate a server": lambda server, _: cut(server.wrapper, ["10.77.0.0/24"]),
        "cut a server from the database": lambda server, _: cut(server.wrapper, [postgres.host]),
        "cut a server from the others": lambda server, _: cut(server.wrapper, peers),
        "kill an agent": lambda _, agent: ended(agent, signal.SIGKILL),
        "isolate a host": lambda _, agent: cut(agent.wrapper, ["10.77.0.0/24"]),
        "restart the database": lambda *_: database_down(postgres, signal.SIGINT),
        "crash the database": lambda *_: database_down(postgres, signal.SIGQUIT),
        "freeze the database": lambda *_: postgres.frozen(),
        "fill the database's disk": lambda *_: disk_full(postgres),
        "flood with logs": lambda *_: flood(own, history),
    }


def inflict(own, history, random, count):
    """Every kind comes once before any comes again. One fault in three has another on top of it."""
    kinds, deck = faults(own, history), []

    def subject(kind):
        return "server" if "server" in kind else "database" if "database" in kind else kind

    while count > 0:
        deck = deck or random.sample(sorted(kinds), len(kinds))
        chosen = [deck.pop()]
        is_double = random.random() < 1 / 3 and count > 1 and deck
        if (
            is_double
            and subject(deck[-1]) != subject(chosen[0])
            and "flood with logs" not in (chosen[0], deck[-1])
        ):
            chosen.append(deck.pop())
        other, agent = random.choice(own.servers), random.choice(own.agents)
        server = leader(own.servers) if random.random() < 0.75 else other
        # Some end within the lease, and most outlast it.
        seconds = random.uniform(1, 7)
        with contextlib.ExitStack() as active:
            for kind in chosen:
                history.add("fault", kind=kind, server=server.url, seconds=seconds)
                active.enter_context(kinds[kind](server, agent))
            time.sleep(seconds)
        own.settle()
        count -= len(chosen)
