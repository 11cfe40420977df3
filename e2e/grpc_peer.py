"""A gRPC server at an address or, given a certificate too, its client.

A process of its own, since the library's threads would not follow a test into its namespace.
"""

import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def shout(words, context):
    yield from (word.upper() for word in words)
    context.abort(grpc.StatusCode.DATA_LOSS, "that is all")


def serve(address):
    methods = {"Shout": grpc.stream_stream_rpc_method_handler(shout)}
    server = grpc.server(ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("a", methods)])
    server.add_insecure_port(address)
    server.start()
    sys.stdin.read()
    server.stop(None)


def call(address, certificate):
    trust, words = grpc.ssl_channel_credentials(Path(certificate).read_bytes()), queue.Queue()
    with grpc.secure_channel(address, trust, [("grpc.enable_http_proxy", 0)]) as channel:
        replies = channel.stream_stream("/a/Shout")(iter(words.get, None), timeout=30)
        for word in [b"one", b"two"]:
            words.put(word)
            print(next(replies).decode())
        words.put(None)
        print(replies.code().name, replies.details())


if __name__ == "__main__":
    (call if sys.argv[2:] else serve)(*sys.argv[1:])
