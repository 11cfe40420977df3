"""How many lines one host ships, and how soon a followed one shows, beside `docker logs`."""

import json
import subprocess
import sys
import time
from pathlib import Path

from harness import IMAGE, Daemon, docker, wait_for
from measuring import scratch, spread

LINES = 500_000
PROBES = 30
LEAST_RATE = 50_000
MOST_SECONDS = 0.3
WRITER = {
    "name": "app",
    "image": IMAGE,
    "memory": 64,
    "command": ["sh", "-c", "trap exit TERM; sleep 3600 & wait"],
}


def follow(command: list[str], env: dict[str, str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE)


def await_line(reader: subprocess.Popen[bytes], start: bytes) -> int:
    """Returns how many lines that took."""
    assert reader.stdout
    return next(n for n, line in enumerate(reader.stdout, 1) if line.startswith(start))


def measure(command: list[str], env: dict[str, str], container: str) -> tuple[float, list[float]]:
    shell = ["docker", "exec", "--interactive", container, "sh", "-c", "sh > /proc/1/fd/1"]
    with follow(command, env) as reader, subprocess.Popen(shell, stdin=subprocess.PIPE) as writer:

        def took(script: str, last: bytes, lines: int) -> float:
            assert writer.stdin
            began = time.monotonic()
            writer.stdin.write(f"{script}\n".encode())
            writer.stdin.flush()
            assert await_line(reader, last) == lines
            return time.monotonic() - began

        try:
            took("echo ready", b"ready", 1)
            delays = [took("echo probe", b"probe", 1) for _ in range(PROBES)]
            # With its number and its end, a line has 80 bytes.
            flood = f"seq -w 1 {LINES} | sed 's/$/ {'x' * 72}/'"
            return LINES / took(flood, str(LINES).encode(), LINES), delays
        finally:
            reader.kill()


def compare(up: Daemon, directory: Path) -> bool:
    # Docker's follower repeats and skips lines if its log rotates. Ours has the usual rotation.
    log = ["--log-driver=json-file", "--log-opt=max-size=1g"]
    bare = docker("run", "--detach", *log, IMAGE, "sleep", "3600")
    try:
        docker_rate, docker_delays = measure(["docker", "logs", "--follow", bare], up.env, bare)
    finally:
        docker("rm", "--force", bare)
    path = directory / "writer.json"
    path.write_text(json.dumps({"family": "writer", "containerDefinitions": [WRITER]}))
    task = up.output("run", "--detach", path).strip()
    (container,) = wait_for(up.containers)
    rate, delays = measure([str(up.binary), "logs", "--follow", task], up.env, container)

    print(f"docker logs:    {docker_rate:,.0f} lines/s; one line: {spread(docker_delays)}")
    print(f"homeport logs:  {rate:,.0f} lines/s (target: {LEAST_RATE:,}); {spread(delays)}")
    print(f"Ratio of rates: {rate / docker_rate:.2f}")
    print(f"Slowest line:   {1000 * max(delays):.0f} ms (target: {1000 * MOST_SECONDS:.0f})")
    return rate >= LEAST_RATE and max(delays) <= MOST_SECONDS


def main() -> int:
    with scratch() as name:
        up = Daemon("up", Path(name), profile="release")
        try:
            return 0 if compare(up.start(), Path(name)) else 1
        finally:
            up.destroy()


if __name__ == "__main__":
    sys.exit(main())
