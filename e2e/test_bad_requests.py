"""Requests that no SDK would send. Each gets a 4xx that names the cause, and changes nothing."""

import datetime
from unittest import mock

import pytest

from steps import invalid, refused, send, signed

GOOD = b'{"clusterName": "never"}'


@pytest.fixture(autouse=True)
def _nothing_changes(ecs):
    before = ecs.list_clusters()["clusterArns"]
    yield
    assert ecs.list_clusters()["clusterArns"] == before


BODIES = {
    "cut short": (b'{"clusterName": ', 400, "SerializationException", "not valid JSON"),
    "not UTF-8": (b'{"clusterName": "\xff"}', 400, "SerializationException", "not valid JSON"),
    "a list": (b"[]", 400, "SerializationException", "must be an object"),
    "wrong type": (b'{"tags": [{"key": 7}]}', 400, "SerializationException", "tags[0].key"),
    "enum": (b'{"settings": [{"name": "x"}]}', 400, "InvalidParameter", "settings[0].name"),
    "misspelt": (b'{"clustername": "a"}', 400, "InvalidParameterException", "clustername"),
    "deep": (b"[" * 100_000, 400, "SerializationException", "nested too deeply"),
    "huge": (b" " * (8 << 20) + GOOD, 413, "RequestEntityTooLargeException", "1048576 bytes"),
}


@pytest.mark.parametrize("case", BODIES)
def test_a_bad_body(up, case):
    body, status, code, words = BODIES[case]
    found, error = send(up, body, signed(up, body))
    assert found == status
    assert error["__type"].startswith(code)
    assert words in error["message"]


def test_a_huge_body_is_refused_before_it_has_come(up):
    headers = signed(up, GOOD) | {"Content-Length": str(1 << 40)}
    assert send(up, GOOD, headers)[0] == 413


def test_a_request_that_is_unsigned_or_altered(up):
    headers = signed(up, GOOD)
    unsigned = {key: value for key, value in headers.items() if key != "Authorization"}
    for body, sent, code in [
        (GOOD, unsigned, "MissingAuthenticationTokenException"),
        (GOOD, headers | {"Authorization": "Bearer x"}, "IncompleteSignatureException"),
        (GOOD.replace(b"never", b"other"), headers, "InvalidSignatureException"),
        (GOOD, headers | {"X-Amz-Target": "X.DeleteCluster"}, "InvalidSignatureException"),
    ]:
        status, error = send(up, body, sent)
        assert (status, error["__type"]) == (400, code)


def test_a_key_that_is_not_ours(up):
    with refused("InvalidSignatureException", "secret access key"):
        up.client(aws_secret_access_key="wrong").create_cluster(clusterName="never")
    with refused("UnrecognizedClientException", "access key"):
        up.client(aws_access_key_id="OTHER").create_cluster(clusterName="never")
    with refused("UnrecognizedClientException", "session token"):
        up.client(aws_session_token="stale").create_cluster(clusterName="never")
    with refused("SignatureDoesNotMatch", status=403):
        up.client("sts", aws_secret_access_key="wrong").get_caller_identity()


@pytest.mark.parametrize("minutes", [-16, 16])
def test_a_clock_that_is_off(up, minutes):
    then = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=minutes)
    with mock.patch("botocore.auth.get_current_datetime", return_value=then):
        headers = signed(up, GOOD)
    status, error = send(up, GOOD, headers)
    assert (status, error["__type"]) == (400, "InvalidSignatureException")
    assert "clocks" in error["message"]


def test_an_agent_socket_needs_a_signature(up):
    headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    }
    status, error = send(up, None, headers, "GET", "/acs/ws?clusterArn=default")
    assert (status, list(error)) == (400, ["MissingAuthenticationTokenException"])


def test_a_forged_page_token(ecs):
    token = ecs.list_account_settings(effectiveSettings=True)["nextToken"]
    assert ecs.list_account_settings(effectiveSettings=True, nextToken=token)["settings"]
    for forged in [token[::-1], token + "AA", "100"]:
        with invalid("nextToken"):
            ecs.list_account_settings(effectiveSettings=True, nextToken=forged)
    with invalid("nextToken"):
        ecs.list_clusters(nextToken=token)
    with invalid("maxResults"):
        ecs.list_clusters(maxResults=101)
