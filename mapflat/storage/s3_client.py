"""Requests to an S3 bucket, through s3fs's session and credentials.

The retries are ours, because the libraries' fail the fault tests. botocore does not retry an answer
that is cut short. s3fs does, but its attempts multiply with botocore's, neither retries a conflict
such as OperationAborted, and neither can be told to stop pausing when a run is interrupted.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import aiohttp
import s3fs
from botocore import exceptions as boto
from botocore.parsers import ResponseParserError

from mapflat.errors import UsageError
from mapflat.storage.location import StoreError
from mapflat.storage.remote import REQUESTS_IN_FLIGHT, as_os_errors
from mapflat.storage.retries import retried
from mapflat.tuning import Tuning

R = TypeVar("R")

_CONFIG = {
    "max_pool_connections": 2 * REQUESTS_IN_FLIGHT,
    "read_timeout": 60,
    "retries": {"total_max_attempts": 1},
}
_PRECONDITION_FAILED = 412
_SMALL_BODY = 1 << 20

_TRANSIENT_ERRORS = (
    aiohttp.ClientError,
    boto.ConnectionError,
    boto.FlexibleChecksumError,
    boto.HTTPClientError,
    boto.IncompleteReadError,
    ConnectionError,
    ResponseParserError,
    TimeoutError,
)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504, 509)
# These come with a status of 400, 403 or 409. They are botocore's, and S3's own conflicts.
_TRANSIENT_CODES = (
    "BadDigest",
    "BandwidthLimitExceeded",
    "ConditionalRequestConflict",
    "EC2ThrottledException",
    "LimitExceededException",
    "OperationAborted",
    "PriorRequestNotComplete",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "RequestTimeout",
    "RequestTimeoutException",
    "SlowDown",
    "ThrottledException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
    "TransactionInProgressException",
    "XAmzContentSHA256Mismatch",
)


class _FileSystem(s3fs.S3FileSystem):  # type: ignore[misc]
    retries = 1  # that is, one attempt

    async def get_s3(self, bucket: str | None = None) -> Any:
        """botocore's client for a bucket, which s3fs asks for before each request."""
        client = await super().get_s3(bucket)
        if not hasattr(client, "has_mapflat_handlers"):
            client.has_mapflat_handlers = True
            client.meta.events.register("before-send.s3.PutObject", _send_small_body_at_once)
        return client


def _send_small_body_at_once(request: Any, **_: object) -> None:
    """botocore first asks the server whether to send any body, which doubles a small PUT's time."""
    headers = request.headers
    size = headers.get("X-Amz-Decoded-Content-Length") or headers.get("Content-Length")
    if size is not None and int(size) <= _SMALL_BODY:
        headers.pop("Expect", None)


def _status_and_code(error: BaseException) -> tuple[int | None, str | None]:
    """The HTTP status and S3's error code, where the server answered."""
    cause = error.__cause__
    if not isinstance(cause, boto.ClientError):
        return None, None
    status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status, cause.response.get("Error", {}).get("Code")


def _is_transient(error: Exception) -> bool:
    if isinstance(error, _TRANSIENT_ERRORS) and not isinstance(error, boto.SSLError):
        return True
    status, code = _status_and_code(error)
    return status in _TRANSIENT_STATUSES or code in _TRANSIENT_CODES


@dataclass(frozen=True)
class BucketClient:
    """Sends requests, tries them again, and raises errors that name `url` and no credential."""

    bucket: str
    url: str
    options: Mapping[str, Any] = field(repr=False)
    tuning: Tuning

    @property
    def _filesystem(self) -> Any:
        """fsspec keeps one instance, with its connections, for equal options."""
        config = _CONFIG | self.options.get("config_kwargs", {})
        return _FileSystem(**{**self.options, "config_kwargs": config})

    def call(self, method: str, **parameters: Any) -> Any:
        """The answer of one of botocore's methods, such as `head_object`."""

        def send() -> Any:
            arguments = dict(parameters)
            if "Body" in arguments:
                # aiohttp wants a large body as a file, which each attempt must read from its start.
                arguments["Body"] = io.BytesIO(arguments["Body"])
            return self._filesystem.call_s3(method, Bucket=self.bucket, **arguments)

        with as_os_errors(self.url, self.options):
            return self._with_retries(send)

    def read(self, key: str, start: int | None, end: int | None) -> bytes:
        def send() -> Any:
            path = f"{self.bucket}/{key}"
            # With more concurrency s3fs would first ask for the size.
            return self._filesystem.cat_file(path, start=start, end=end, max_concurrency=1)

        with as_os_errors(self.url, self.options):
            content: bytes = self._with_retries(send)
            return content

    def unfinished_uploads(self, prefix: str) -> list[tuple[str, str]]:
        """The key and id of each unfinished upload; none under a policy that forbids asking."""
        uploads = []
        markers: dict[str, str] = {}
        with suppress(PermissionError):
            while True:
                page = self.call("list_multipart_uploads", Prefix=prefix, **markers)
                for upload in page.get("Uploads", ()):
                    uploads.append((upload["Key"], upload["UploadId"]))
                if not page.get("IsTruncated"):
                    break
                # A directory bucket gives no marker for the id, and rejects one.
                names = ("KeyMarker", "UploadIdMarker")
                markers = {name: page[f"Next{name}"] for name in names if page.get(f"Next{name}")}
        return uploads

    def abort_upload(self, key: str, upload_id: str) -> None:
        # What cannot be aborted now is no reason to fail a dataset.
        with suppress(OSError):
            self.call("abort_multipart_upload", Key=key, UploadId=upload_id)

    def _with_retries(self, send: Callable[[], R]) -> R:
        try:
            return retried(send, _is_transient, self.tuning)
        except boto.NoCredentialsError:
            raise UsageError(
                f"there are no credentials for {self.url}",
                "Set AWS_PROFILE or AWS_ACCESS_KEY_ID, or give them under [storage].",
            ) from None
        except OSError as error:
            status, code = _status_and_code(error)
            if code == "NoSuchBucket":
                raise UsageError(
                    f"the bucket {self.bucket} does not exist", "Create it, or check the URL."
                ) from None
            if status == _PRECONDITION_FAILED:
                raise FileExistsError("it exists already") from None
            if code == "NoSuchUpload":
                raise StoreError("its upload was cancelled") from None
            raise
