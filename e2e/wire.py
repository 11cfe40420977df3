"""The recordings of Amazon's agent, and a WebSocket with which to replay either side."""

import json
import socket

import wsproto
from wsproto import events

from harness import ROOT

RECORDINGS = ROOT / "e2e" / "fixtures" / "agent-wire"
INSTANCE_ID = "c1" * 16


def recording(name):
    (path,) = RECORDINGS.glob(f"{name}*")
    return [json.loads(line) for line in path.read_text().splitlines()]


class Socket:
    def __init__(self, stream, protocol):
        self.stream, self.protocol, self.text = stream, protocol, ""
        stream.settimeout(60)

    @classmethod
    def connect(cls, address, path, headers):
        host, port = address.split(":")
        made = cls(
            socket.create_connection((host, port)),
            wsproto.WSConnection(wsproto.ConnectionType.CLIENT),
        )
        made.send_event(events.Request(address, path, extra_headers=list(headers.items())))
        assert isinstance(made.next_event(), events.AcceptConnection)
        return made

    @classmethod
    def accept(cls, stream, path, headers):
        made = cls(stream, wsproto.WSConnection(wsproto.ConnectionType.SERVER))
        made.protocol.initiate_upgrade_connection(headers, path)
        made.next_event()
        made.send_event(events.AcceptConnection())
        return made

    def send_event(self, event):
        self.stream.sendall(self.protocol.send(event))

    def next_event(self):
        while not (event := next(self.protocol.events(), None)):
            self.protocol.receive_data(self.stream.recv(65536) or None)
        return event

    def send(self, frame, prefix=""):
        self.send_event(events.TextMessage(prefix + json.dumps(frame)))

    def receive(self, kind=None):
        """The next frame, or the next of a kind."""
        while True:
            event = self.next_event()
            assert isinstance(event, events.TextMessage), event
            self.text += event.data
            if event.message_finished:
                frame, self.text = json.loads(self.text), ""
                if kind in (None, frame["type"]):
                    return frame
