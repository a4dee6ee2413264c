import random
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import pytest
from botocore.retries import standard

from benchmarks.s3_server import KEY, SECRET
from mapflat import storage
from mapflat.errors import UsageError
from mapflat.storage import StoreError, s3_client
from mapflat.tuning import Tuning
from tests.support.faults import QUICK_WAITS

locate = partial(storage.locate, tuning=QUICK_WAITS)
FAULTS = ["SlowDown", "InternalError", "drop", "lose_answer", "cut_answer"]


def once_each(fault, *, unless=lambda request: False):
    """Each distinct request meets the fault the first time that it is sent."""
    seen = set()

    def decide(request):
        first = request not in seen
        seen.add(request)
        return fault if first and not unless(request) else None

    return decide


def test_a_small_file_costs_one_request_to_write_read_or_miss(bucket):
    with bucket.proxied() as proxy:
        top = locate(bucket.url(), bucket.options)
        (top / "f").write(b"x")
        (top / "f").read()
        (top / "absent").stat()
        (top / "absent").listing()
    assert [request.method for request in proxy.requests] == ["PUT", "GET", "HEAD", "GET"]


@pytest.mark.parametrize(("size", "expected"), [(100, None), (2 << 20, "100-continue")])
def test_only_a_large_body_waits_for_leave_to_be_sent(size, expected):
    expectations = []

    class Accepting(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            expectations.append(self.headers["Expect"])
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            self.close_connection = True

    with HTTPServer(("127.0.0.1", 0), Accepting) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        options = {"endpoint_url": endpoint, "key": KEY, "secret": SECRET}
        locate("s3://bucket/f", options).write(bytes(size))
    assert expectations == [expected]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried(any_bucket, fault):
    data = random.Random(1).randbytes(100_000)
    with any_bucket.proxied() as proxy:
        proxy.fault = once_each(fault)
        file = locate(any_bucket.url("a/f"), any_bucket.options)
        file.write(data)
        assert file.read() == data == any_bucket.get("a/f")
        assert [entry.path for entry in file.folder.walk()] == ["f"]
    assert len(proxy.requests) > 3


@pytest.mark.parametrize("fault", FAULTS)
def test_retries_are_bounded(bucket, fault):
    bucket.put("f", b"data")
    with bucket.proxied() as proxy, pytest.raises(StoreError, match=bucket.url("f")):
        proxy.fault = lambda request: fault
        locate(bucket.url("f"), bucket.options).read()
    # aiohttp itself sends a request once more on a connection that closes without an answer.
    assert QUICK_WAITS.request_attempts <= len(proxy.requests) <= 2 * QUICK_WAITS.request_attempts


@pytest.mark.parametrize(
    "fault", ["ThrottlingException", "OperationAborted", "RequestThrottled", "RequestTimeout"]
)
def test_a_passing_fault_with_the_status_of_a_wrong_request_is_retried(bucket, fault):
    with bucket.proxied() as proxy:
        proxy.fault = once_each(fault)
        file = locate(bucket.url("f"), bucket.options)
        file.write(b"x")
        assert file.read() == b"x"
        assert [entry.path for entry in file.folder.walk()] == ["f"]
    assert len(proxy.requests) == 6


def test_every_code_that_botocore_retries_is_retried():
    throttled = standard.ThrottledRetryableChecker._THROTTLED_ERROR_CODES
    transient = standard.TransientRetryableChecker._TRANSIENT_ERROR_CODES
    assert {*throttled, *transient} <= set(s3_client._TRANSIENT_CODES)


def as_a_directory_bucket(request):
    """It lists only by a prefix that ends in a slash, and has no marker for an upload's id."""
    query = parse_qs(request.query, keep_blank_values=True)
    (prefix,) = query.get("prefix", [""])
    is_wrong = prefix[-1:] not in ("", "/") or "upload-id-marker" in query
    return "InvalidRequest" if is_wrong else None


@pytest.mark.parametrize("key", ["f", "a/f"])
def test_a_large_file_goes_into_a_directory_bucket(bucket, key):
    for begun in (key, f"{key}2"):
        bucket.client.create_multipart_upload(Bucket=bucket.name, Key=begun)
    with bucket.proxied() as proxy:
        proxy.fault = as_a_directory_bucket
        locate(bucket.url(key), bucket.options).write(data := bytes(9 << 20))
    assert (bucket.get(key), bucket.unfinished_uploads()) == (data, [f"{key}2"])


def test_a_denial_is_not_retried(bucket):
    with bucket.proxied() as proxy, pytest.raises(PermissionError, match=bucket.url("f")):
        proxy.fault = lambda request: "AccessDenied"
        locate(bucket.url("f"), bucket.options).read()
    assert len(proxy.requests) == 1


def test_an_upload_whose_answers_are_lost_leaves_no_orphan(any_bucket):
    data = random.Random(1).randbytes(9 << 20)
    with any_bucket.proxied() as proxy:
        proxy.fault = once_each("lose_answer", unless=lambda r: r.query.startswith("uploadId"))
        locate(any_bucket.url("f"), any_bucket.options).write(data)
    assert (any_bucket.get("f"), any_bucket.unfinished_uploads()) == (data, [])


def test_an_upload_that_fails_is_aborted(any_bucket):
    with any_bucket.proxied() as proxy, pytest.raises(StoreError):
        proxy.fault = lambda request: "InternalError" if "partNumber=2" in request.query else None
        locate(any_bucket.url("f"), any_bucket.options).write(bytes(9 << 20))
    assert (any_bucket.keys(), any_bucket.unfinished_uploads()) == ([], [])


def test_a_large_copy_stays_on_the_server(any_bucket):
    tuning = Tuning(server_copy_size=5 << 20)
    any_bucket.put("a %41", data := random.Random(1).randbytes(11 << 20))
    with any_bucket.proxied() as proxy:
        top = locate(any_bucket.url(), any_bucket.options, tuning=tuning)
        (top / "a %41").copy_to(top / "b")
    assert any_bucket.get("b") == data
    assert not [r for r in proxy.requests if r.method == "GET" and not r.query]
    assert sum("partNumber" in r.query for r in proxy.requests) == 3


def test_deleting_a_folder_aborts_only_its_own_uploads(any_bucket):
    for key in ("a/x", "ab/x"):
        any_bucket.client.create_multipart_upload(Bucket=any_bucket.name, Key=key)
    locate(any_bucket.url("a"), any_bucket.options).delete_tree()
    assert any_bucket.unfinished_uploads() == ["ab/x"]


def test_a_policy_that_forbids_listing_uploads_still_allows_deleting(bucket):
    bucket.put("a/x", b"x")
    with bucket.proxied() as proxy:
        proxy.fault = lambda request: "AccessDenied" if "uploads" in request.query else None
        locate(bucket.url("a"), bucket.options).delete_tree()
    assert bucket.keys() == []


def test_folder_markers_are_not_files_and_doubled_slashes_hide_nothing(bucket):
    for key in ("a/", "a/b/", "a//part"):
        bucket.put(key, b"" if key.endswith("/") else b"x")
    folder = locate(bucket.url("a"), bucket.options)
    (entry,) = folder.listing().files
    assert (folder / entry.path).read() == b"x"
    assert (folder.listing().folders, folder.walk()) == (["b"], [entry])


def test_a_missing_bucket_is_a_wrong_call(any_bucket):
    with pytest.raises(UsageError, match="the bucket no-such-bucket does not exist"):
        locate("s3://no-such-bucket/x", any_bucket.options).listing()


def test_credentials_in_a_url_are_refused_unseen():
    with pytest.raises(UsageError) as caught:
        locate("s3://key:hunter/2@bucket/lake")
    assert "hunter" not in str(caught.value)


def test_a_credential_that_a_library_quotes_is_hidden(bucket):
    options = {**bucket.options, "client_kwargs": {"region_name": f"not a region {SECRET}"}}
    with pytest.raises(StoreError, match="not a region") as caught:
        locate(bucket.url("f"), options).read()
    assert SECRET not in str(caught.value)


def test_a_file_that_may_not_be_read_is_not_called_missing(bucket):
    bucket.put("f", b"x")
    with bucket.proxied() as proxy, pytest.raises(PermissionError):
        proxy.fault = lambda request: "AccessDenied" if request.method == "HEAD" else None
        locate(bucket.url("f"), bucket.options).stat()
