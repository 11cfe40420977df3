"""Choosing a store, and moving between them by backup and restore."""

import contextlib
import json
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

from database import NOBODY, PASSWORD, Postgres, give_keys
from harness import wait_for
from identities import join_flags
from steps import container, describe, reaches, register, run, runtime_id, started, task_id


def fails(daemon, *arguments, **options):
    done = daemon.command(*arguments, timeout=60, **options)
    assert done.returncode == 1, done.stderr
    assert PASSWORD not in done.stdout + done.stderr
    return done.stderr


def test_a_wrong_store_is_refused_before_anything_changes(postgres, daemon, name):
    url, server = postgres.create(name), daemon("server")
    postgres.sql("CREATE DATABASE latin OWNER app ENCODING LATIN1 TEMPLATE template0")
    for wrong, cause in [
        (url.replace("postgres:", "mysql:"), "looks like postgres://"),
        (url.replace(PASSWORD, PASSWORD + "x"), "password authentication failed"),
        (url.replace(PASSWORD, PASSWORD + "@x"), "%40"),
        (url.replace(f":{postgres.port}", ":1"), "refused"),
        (url + "x", "does not exist"),
        (url.replace(name, "latin"), "UTF8"),
        (url + "?sslmode=require", "TLS"),
        (url + "?pool=3", "pool"),
    ]:
        assert cause in fails(server, "server", f"--store={wrong}"), wrong
    assert "local" in fails(server, "server", f"--store={url}", "--instance-driver=local")
    assert PASSWORD not in server.output("server", "--help", env={"HOMEPORT_STORE": url})
    assert "no server has used" in fails(server, "backup", f"--store={url}", "-")
    assert postgres.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'homeport'", name) == "0"

    server.env |= {"HOMEPORT_STORE": url.replace(f":{PASSWORD}", ""), "PGPASSWORD": PASSWORD}
    postgres.sql(f"ALTER DATABASE {name} SET synchronous_commit = off")
    server.start().stop()
    assert "lose an acknowledged commit: synchronous_commit is off" in server.log.read_text()
    assert "sealing key" in fails(daemon("server"), "server", f"--store={url}")
    assert "pass --store" in fails(server, "server", "--store=")
    assert "pass --store" in fails(server, "backup", "--store=", "-")
    postgres.sql("UPDATE homeport.head SET format = 2", name)
    before = postgres.sql("TABLE homeport.head; TABLE homeport.servers", name)
    assert "has format 2" in fails(server, "server")
    assert postgres.sql("TABLE homeport.head; TABLE homeport.servers", name) == before


def test_an_empty_database_does_not_take_the_place_of_an_installation(postgres, daemon, name):
    server = daemon("server").start()
    server.client().create_cluster(clusterName=name)
    server.stop()
    assert "homeport backup" in fails(server, "server", f"--store={postgres.create(name)}")
    assert name in str(server.start().client().list_clusters())


def test_a_database_host_that_has_hung_does_not_hide_the_next(postgres, daemon, name):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        url = postgres.create(name).replace("@", f"@127.0.0.1:{hung.getsockname()[1]},")
        daemon("server", f"--store={url}").start().client().create_cluster(clusterName=name)


def test_the_database_is_reached_over_tls(daemon, tmp_path):
    def certificate(directory):
        flags = "-x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=db -addext"
        files = ["-keyout", directory / "server.key", "-out", directory / "server.crt"]
        command = ["openssl", "req", *flags.split(), "subjectAltName=DNS:localhost", *files]
        subprocess.run(command, check=True, capture_output=True)
        return directory / "server.crt"

    with contextlib.closing(Postgres()) as postgres:
        right, wrong = certificate(postgres.data), certificate(tmp_path)
        if postgres.user:
            shutil.chown(postgres.data / "server.key", NOBODY)
        (postgres.data / "pg_hba.conf").write_text(
            "local all all trust\nhostssl all all all scram-sha-256"
        )
        postgres.settings["ssl"] = "on"
        postgres.stop()
        postgres.start()
        url, server = postgres.create("tls"), daemon("server")
        named = url.replace("127.0.0.1", "localhost")
        for good in [
            url,
            f"{url}?sslmode=verify-ca&sslrootcert={right}",
            f"{named}?sslmode=verify-full&sslrootcert={right}",
        ]:
            server.flags = [f"--store={good}"]
            assert server.start().stop() == 0
        for bad, cause in [
            (f"{url}?sslmode=verify-full&sslrootcert={right}", "not valid for name"),
            (f"{named}?sslrootcert={wrong}", "certificate"),
            (f"{named}?sslmode=verify-full", "certificate"),
            (f"{url}?sslmode=disable", "no encryption"),
        ]:
            assert cause in fails(server, "server", f"--store={bad}")


def test_an_installation_moves_to_postgresql_and_back_as_it_runs(postgres, daemon, name, tmp_path):
    up = daemon("up", "--history-limit=10").start()
    ecs, store = up.client(), f"--store={postgres.create(name)}"
    talker = started(ecs, "talker", container("echo hello; exec sleep 999"))
    job = register(ecs, "job", container("exit 3"))
    jobs = [reaches(ecs, run(ecs, job), "STOPPED")["taskArn"] for _ in range(3)]
    up.output("secret", "set", "db", input="kept")
    wait_for(lambda: "hello" in up.output("logs", task_id(talker)))

    def check():
        assert describe(ecs, talker["taskArn"])["lastStatus"] == "RUNNING"
        assert [describe(ecs, it)["containers"][0]["exitCode"] for it in jobs] == [3] * 3
        assert up.output("logs", task_id(talker)) == "hello\n"
        assert up.client("secretsmanager").get_secret_value(SecretId="db")["SecretString"] == "kept"
        assert "ecs:RunTask" in up.output("audit", "-n500")
        assert up.containers() == {runtime_id(talker)}
        # Revisions were registered meanwhile, and none is missing.
        latest = ecs.describe_task_definition(taskDefinition="busy")["taskDefinition"]["revision"]
        pages = ecs.get_paginator("list_task_definitions").paginate(familyPrefix="busy")
        assert sum(len(page["taskDefinitionArns"]) for page in pages) == latest

    def back_up(file, *flags):
        register(ecs, "busy")
        with ThreadPoolExecutor() as pool:
            done = pool.submit(up.output, "backup", file, *flags)
            while not done.done():
                register(ecs, "busy")
        done.result()
        assert file.stat().st_mode & 0o077 == 0
        assert "overwrites nothing" in fails(up, "backup", file, *flags)
        assert "another Homeport" in fails(up, "restore", file)
        up.stop()
        assert "overwrites nothing" in fails(up, "restore", file, *flags)
        return file

    first, cut = back_up(tmp_path / "first"), tmp_path / "cut"
    cut.write_bytes(first.read_bytes()[:-9])
    assert "cut short" in fails(up, "restore", cut, store)
    assert postgres.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'homeport'", name) == "0"
    up.output("restore", first, store)
    up.flags.append(store)
    up.start()
    check()

    second = back_up(tmp_path / "second", store)
    for file in (up.data / "server").glob("*.db*"):
        file.unlink()
    up.output("restore", second)
    up.flags.pop()
    up.start()
    check()


def test_tasks_that_a_backup_lacks_run_on_until_they_are_adopted_or_stopped(daemon, tmp_path):
    server, file = daemon("server").start(), tmp_path / "backup"
    agent, ecs = daemon("agent", *join_flags(server)).start(), server.client()
    wait_for(lambda: "is connected" in agent.log.read_text())
    known = register(ecs, "known")
    server.output("backup", file)
    kept = reaches(ecs, run(ecs, known), "RUNNING")
    renamed, doomed = (started(ecs, "later", container(name="other")) for _ in range(2))
    server.stop()

    restored = give_keys(server, daemon("server"))
    restored.env, restored.url = server.env | {"HOMEPORT_DATA_DIR": str(restored.data)}, server.url
    for each in (restored.data / "server").glob("*.db*"):
        each.unlink()
    restored.output("restore", file)
    restored.start()

    def unknown():
        return {it["taskArn"] for it in json.loads(restored.output("unknown", "ls", "--json"))}

    wait_for(lambda: unknown() == {it["taskArn"] for it in (kept, renamed, doomed)})
    assert "3 tasks" in restored.command("status").stderr
    listed = restored.output("unknown", "ls")
    assert task_id(doomed)[:8] in listed
    assert "arn:" not in listed
    restored.output("unknown", "stop", task_id(doomed)[:8])
    assert "definition is unknown too" in fails(restored, "unknown", "adopt", "--all")
    assert unknown() == {renamed["taskArn"]}
    adopt = ["unknown", "adopt", task_id(renamed)]
    assert "other containers" in fails(restored, *adopt, "--definition=known")
    register(ecs, "again", container(name="other"))
    restored.output(*adopt, "--definition=again")
    for task in (kept, renamed):
        assert runtime_id(reaches(ecs, task["taskArn"], "RUNNING")) == runtime_id(task)
    wait_for(lambda: agent.containers() == {runtime_id(kept), runtime_id(renamed)})
    ecs.stop_task(task=kept["taskArn"])
    reaches(ecs, kept["taskArn"], "STOPPED")
    assert unknown() == set()
