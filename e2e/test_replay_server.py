"""What a server said in the recordings, said again to our agent, on a test host."""

import http.server
import json
import queue
import threading

import pytest

from harness import IMAGE, inspect
from wire import INSTANCE_ID, Socket, recording

INSTANCE = f"arn:aws:ecs:us-east-1:123456789012:container-instance/demo/{INSTANCE_ID}"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            json.dumps({"containerInstance": {"containerInstanceArn": INSTANCE}}).encode()
        )

    def do_GET(self):
        headers = [(name.lower().encode(), value.encode()) for name, value in self.headers.items()]
        self.server.sockets.put(Socket.accept(self.connection, self.path, headers))
        self.server.done.wait()


class Server:
    def __init__(self, socket):
        self.socket, self.reports, self.frames = socket, {}, []

    def until(self, condition):
        while not condition():
            self.frames.append(frame := self.socket.receive())
            if frame["type"] == "HomeportReport":
                message = frame["message"]
                self.reports[message["change"]["task"][-2:]] = message["change"]
                self.socket.send({"type": "HomeportReportAck", "message": message})

    def status(self, task):
        return self.reports.get(task, {}).get("status")


@pytest.fixture
def server(host, daemon):
    listener = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    listener.sockets, listener.done = queue.Queue(), threading.Event()
    threading.Thread(target=listener.serve_forever).start()
    env = {
        "AWS_ACCESS_KEY_ID": "any",
        "AWS_SECRET_ACCESS_KEY": "any",
        "HOMEPORT_IMAGE_PREFIXES": json.dumps({"127.0.0.1:5000/busybox:1": IMAGE}),
    }
    try:
        daemon("agent", "--server", f"http://127.0.0.1:{listener.server_port}", env=env).start()
        yield Server(listener.sockets.get(timeout=60))
    finally:
        listener.done.set()
        listener.shutdown()
        listener.server_close()


def commands(name):
    events = [e for e in recording(name) if (e["channel"], e.get("from")) == ("acs", "server")]
    return [event["frame"] for event in events if "frame" in event]


def tasks_of(frame):
    return frame["message"]["tasks"] if frame["type"] == "PayloadMessage" else []


# By task: the exit code of its first container, or words from its reasons.
ENDS = {
    "12": "",
    "13": "",
    "14": "InvalidTaskError: invalid type: string",
    "15": "InvalidTaskError: unknown variant",
    "16": "InvalidTaskError: missing field `type`",
    "25": "InvalidTaskError: missing field `host`",
    "17": 0,
    "26": 0,
    "18": 3,
    "1a": "InvalidTaskError: unknown field `overrides`",
    "1b": "CannotPullContainerError",
    "1c": "CannotStartContainerError",
    "1d": "(SUCCESS) exited with code 1",
    "1e": "depends on a cycle",
    "20": 137,
    "21": 9,
    "22": "no room for 262144 CPU units",
    "23": 0,
    "27": 0,
    "28": "InvalidTaskError: unknown field",
}


def test_every_edge_case_ends_and_disturbs_no_other_task(server):
    server.socket.send("not a frame", "{")
    for frame in commands("03"):
        server.socket.send(frame)
    server.until(lambda: all(server.status(task) == "STOPPED" for task in [*ENDS, "11"]))
    server.until(lambda: server.status("50") == "RUNNING")
    for task, end in ENDS.items():
        report = server.reports[task]
        if isinstance(end, int):
            assert report["containers"][0]["exitCode"] == end, report
        else:
            assert end in json.dumps(report), report
    assert inspect(server.reports["50"]["containers"][0]["runtimeId"])["State"]["Running"]


def test_an_invalid_task_beside_a_valid_one_and_both_ways_to_stop(server):
    frames = commands("01")
    both, solo = [frame for frame in frames if tasks_of(frame)][:2]
    (web,) = tasks_of(both)
    del web["roleCredentials"], web["executionRoleCredentials"]
    invalid = {"arn": web["arn"].replace("01", "ee"), "containers": 7}
    mixed = both["message"] | {"tasks": ["nonsense", invalid, web]}
    server.socket.send(both | {"message": mixed})
    server.socket.send(solo)
    server.until(lambda: server.status("01") == server.status("02") == "RUNNING")
    assert server.status("ee") == "STOPPED"

    server.socket.send(
        next(f for f in frames if [t for t in tasks_of(f) if t["desiredStatus"] == "STOPPED"])
    )
    server.until(lambda: server.status("01") == "STOPPED")

    server.socket.send([frame for frame in frames if frame["type"] == "TaskManifestMessage"][-1])
    server.until(lambda: server.frames[-1]["type"] == "TaskStopVerificationMessage")
    candidates = server.frames[-1]["message"]["stopCandidates"]
    assert ([each["taskArn"][-2:] for each in candidates], server.status("02")) == (
        ["02"],
        "RUNNING",
    )
    server.socket.send(
        [frame for frame in frames if frame["type"] == "TaskStopVerificationAck"][-1]
    )
    server.until(lambda: server.status("02") == "STOPPED")
