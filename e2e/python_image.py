"""An image with Python, boto3 and AWS's own Lambda runtime client, from this machine's files."""

import importlib.util
import re
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

PACKAGES = "awslambdaric boto3 botocore dateutil jmespath runtime_client s3transfer simplejson six"
PACKAGES += " snapshot_restore_py urllib3"
from harness import load

UNUSED = re.compile(
    r"/(test|tests|idlelib|site-packages|ensurepip|config-[^/]*|\w+\.cpython-\d+\.opt-\d\.pyc)$"
    r"|/botocore/data/(?!ec2$|ecs$)[^/.]+$"
)


def make(tag, handler):
    """As `examples/label-hosts/Dockerfile` does, where there is a registry."""
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    files = {python: python, library: library, Path("/var/task", handler.name): handler}
    for spec in filter(None, map(importlib.util.find_spec, PACKAGES.split())):
        source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        files[Path("/var/task", source.name)] = source
    binaries = [python, *library.glob("lib-dynload/*.so")]
    binaries += [each for each in files.values() if each.suffix == ".so"]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    files |= {Path(path): Path(path) for path in re.findall(r"(/\S+) \(0x", linked)}

    changes = [
        "WORKDIR /var/task",
        f'ENTRYPOINT ["{python}", "-m", "awslambdaric"]',
        f'CMD ["{handler.stem}.handler"]',
    ]
    command = ["docker", "import", *(f"--change={each}" for each in changes), "-", tag]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as docker,
        tarfile.open(fileobj=docker.stdin, mode="w|") as archive,
    ):
        for place, source in files.items():
            archive.add(
                source.resolve(), place, filter=lambda it: None if UNUSED.search(it.name) else it
            )
    assert docker.returncode == 0
    load(tag)
