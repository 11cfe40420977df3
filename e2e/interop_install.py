"""Installed by dpkg, tar and cargo, outside the checkout, it runs a service."""

import shutil
import subprocess

import pytest

from harness import ROOT
from steps import definition_file


def call(*command, **options):
    subprocess.run(command, check=True, **options)


def runs_a_service(daemon, binary, directory):
    up = daemon("up")
    up.binary, up.wrapper = binary, ["env", f"--chdir={directory}"]
    path = definition_file(directory, "web")
    assert "web:1 is serving" in up.start().output("deploy", path, "--min-uptime=0s")


def test_the_packages(daemon, tmp_path):
    call(ROOT / "packaging/build", ROOT / "target/debug/homeport", tmp_path)
    (deb,), (tarball,) = tmp_path.glob("*.deb"), tmp_path.glob("*.tar.gz")
    root = tmp_path / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    forces = ["--force-depends", "--force-script-chrootless", "--force-not-root"]
    call("dpkg", f"--root={root}", "--log=/dev/null", *forces, "--install", deb)
    assert (root / "etc/homeport/homeport.env").stat().st_mode & 0o777 == 0o600
    runs_a_service(daemon, root / "usr/bin/homeport", tmp_path)

    call("tar", "--extract", "--file", tarball, "--directory", tmp_path)
    for path in ["bin/homeport", "lib/systemd/system/homeport-agent.service"]:
        assert (tmp_path / path).read_bytes() == (root / "usr" / path).read_bytes()


@pytest.mark.timeout(1200)
def test_cargo_install_from_git(daemon, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns("target", ".*"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in [["init"], ["add", "."], [*author, "commit", "--quiet", "--message=test"]]:
        call("git", *words, cwd=source)
    # With the libraries that are built already.
    quickly = ["--debug", f"--target-dir={ROOT / 'target'}", f"--root={tmp_path}"]
    call(
        "cargo", "install", "--locked", "--git", source.as_uri(), *quickly, "homeport", cwd=tmp_path
    )
    # Cargo has moved it, and other tests need it.
    shutil.copy(tmp_path / "bin/homeport", ROOT / "target/debug")
    runs_a_service(daemon, tmp_path / "bin/homeport", tmp_path)
