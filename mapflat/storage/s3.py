"""S3, through s3fs's session and credentials.

The requests are spelled out here, because s3fs's file methods take two or three where one does,
and leave an upload behind when they are interrupted.
"""

from __future__ import annotations

import io
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Self

import aiohttp
import s3fs
from botocore import exceptions as boto
from botocore.parsers import ResponseParserError

from mapflat.errors import UsageError
from mapflat.storage.location import Entry, Listing, Location, R, StoreError, Writable
from mapflat.storage.remote import REQUESTS_IN_FLIGHT, RemoteLocation, entry_of
from mapflat.storage.retries import retried, until
from mapflat.tuning import Tuning

UPLOAD_BLOCK = 8 << 20
_BLOCKS_IN_FLIGHT = 3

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


class _Client(s3fs.S3FileSystem):  # type: ignore[misc]
    # The retries of botocore and s3fs would multiply with ours.
    retries = 1


def _answer(error: BaseException) -> tuple[int, str]:
    """The HTTP status and S3's error code, where the server answered."""
    if not isinstance(cause := error.__cause__, boto.ClientError):
        return 0, ""
    status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return status, cause.response.get("Error", {}).get("Code", "")


def _is_transient(error: Exception) -> bool:
    status, code = _answer(error)
    cut = isinstance(error, _TRANSIENT_ERRORS) and not isinstance(error, boto.SSLError)
    return cut or status in _TRANSIENT_STATUSES or code in _TRANSIENT_CODES


class S3Location(RemoteLocation):
    @classmethod
    def parse(cls, url: str, options: Mapping[str, Any], tuning: Tuning) -> Self:
        path = url.partition("://")[2].strip("/")
        if not path or {":", "@"} & set(path.partition("/")[0]):
            raise UsageError(
                "an S3 URL has the form s3://BUCKET/PATH",
                "Credentials and endpoints go in the environment, or under [storage.source].",
            )
        return cls("s3", path, {**options, "use_listings_cache": False}, tuning)

    @property
    def _client(self) -> Any:
        defaults = {
            "max_pool_connections": 2 * REQUESTS_IN_FLIGHT,
            "read_timeout": 60,
            "retries": {"total_max_attempts": 1},
        }
        config = defaults | self._options.get("config_kwargs", {})
        return _Client(**{**self._options, "config_kwargs": config})

    @property
    def _bucket(self) -> str:
        return self.path.partition("/")[0]

    @property
    def _key(self) -> str:
        return self.path.partition("/")[2]

    @property
    def _prefix(self) -> str:
        return f"{self._key}/" if self._key else ""

    def _request(self, send: Callable[[], R]) -> R:
        try:
            return retried(send, _is_transient, self.tuning)
        except boto.NoCredentialsError:
            raise UsageError(
                f"there are no credentials for {self.url}",
                "Set AWS_PROFILE or AWS_ACCESS_KEY_ID, or give them under [storage].",
            ) from None
        except OSError as error:
            status, code = _answer(error)
            if code == "NoSuchBucket":
                raise UsageError(
                    f"the bucket {self._bucket} does not exist", "Create it, or check the URL."
                ) from None
            if status == 412:
                raise FileExistsError("it exists already") from None
            if code == "NoSuchUpload":
                raise StoreError("its upload was cancelled") from None
            raise

    def _call(self, method: str, **parameters: Any) -> Any:
        def send() -> Any:
            # aiohttp wants a large body as a file, and each attempt must read it from the start.
            body = {"Body": io.BytesIO(parameters["Body"])} if "Body" in parameters else {}
            return self._client.call_s3(method, Bucket=self._bucket, **parameters | body)

        with self._faults():
            return self._request(send)

    def _get(self, start: int | None, end: int | None) -> bytes:
        # With more concurrency s3fs would first ask for the size.
        return self._request(
            lambda: self._client.cat_file(self.path, start=start, end=end, max_concurrency=1)
        )

    def _list(self, prefix: str, **parameters: Any) -> Listing:
        listing, skip = Listing([], []), len(self._prefix)
        while True:
            page = self._call("list_objects_v2", Prefix=prefix, **parameters)
            listing.folders.extend(p["Prefix"][skip:-1] for p in page.get("CommonPrefixes", ()))
            listing.files.extend(
                entry_of(found["Key"][skip:], {**found, "size": found["Size"]})
                for found in page.get("Contents", ())
                if not found["Key"].endswith("/")  # a console's marker for a folder
            )
            if not page.get("IsTruncated"):
                return listing
            parameters["ContinuationToken"] = page["NextContinuationToken"]

    def listing(self) -> Listing:
        listing = self._list(self._prefix, Delimiter="/")
        if "" in listing.folders:
            # What lies behind a doubled slash is shown with it, rather than passed over.
            listing.folders.remove("")
            listing.files.extend(self._list(f"{self._prefix}/").files)
        return listing

    def walk(self) -> list[Entry]:
        return self._list(self._prefix).files

    def stat(self) -> Entry | None:
        if not self._key:
            return None
        try:
            found = self._call("head_object", Key=self._key)
        except FileNotFoundError:
            return None
        except PermissionError:
            # The usual policy covers `lake/*`, and so denies the question whether `lake` is a file.
            if self._is_listed():
                raise
            self.is_folder()  # raises if there is no access at all
            return None
        return entry_of(self.name, {**found, "size": found["ContentLength"]})

    def _is_listed(self) -> bool:
        with suppress(PermissionError):
            page = self._call("list_objects_v2", Prefix=self._key, MaxKeys=1)
            return any(found["Key"] == self._key for found in page.get("Contents", ()))
        return False

    def is_folder(self) -> bool:
        page = self._call("list_objects_v2", Prefix=self._prefix, MaxKeys=1)
        return bool(page.get("Contents") or page.get("IsTruncated"))

    @contextmanager
    def create(self, *, durable: bool = False) -> Iterator[Writable]:
        with _Upload(self) as upload:
            yield upload

    def write_new(self, data: bytes) -> None:
        self._call("put_object", Key=self._key, Body=data, IfNoneMatch="*")

    def copy_to(self, target: Location) -> None:
        if not isinstance(target, S3Location) or target._options != self._options:
            return super().copy_to(target)
        if (entry := self.stat()) is None:
            raise FileNotFoundError(f"{self.url} is missing")
        source = {"Bucket": self._bucket, "Key": self._key}
        block_size = self.tuning.server_copy_size
        if entry.size <= block_size:
            target._call("copy_object", Key=target._key, CopySource=source)
            return None
        with _Upload(target) as upload:
            for start in range(0, entry.size, block_size):
                span = f"bytes={start}-{min(start + block_size, entry.size) - 1}"
                upload.add("upload_part_copy", CopySource=source, CopySourceRange=span)
        return None

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._call("delete_object", Key=self._key)

    def delete_empty_folders(self) -> None:
        """S3 has no folders."""

    def _uploads(self, prefix: str) -> Iterator[tuple[str, str]]:
        """The key and id of each unfinished upload. Many policies do not allow asking."""
        markers: dict[str, str] = {}
        with suppress(PermissionError):
            while True:
                page = self._call("list_multipart_uploads", Prefix=prefix, **markers)
                yield from ((each["Key"], each["UploadId"]) for each in page.get("Uploads", ()))
                if not page.get("IsTruncated"):
                    return
                # A directory bucket gives no marker for the id, and rejects one.
                names = ("KeyMarker", "UploadIdMarker")
                markers = {name: page[f"Next{name}"] for name in names if page.get(f"Next{name}")}

    def _abort(self, key: str, upload: str) -> None:
        # What cannot be aborted now is no reason to fail a dataset.
        with suppress(OSError):
            self._call("abort_multipart_upload", Key=key, UploadId=upload)

    def unfinished_uploads(self) -> list[str]:
        return [key.removeprefix(self._prefix) for key, _ in self._uploads(self._prefix)]

    def abort_uploads(self) -> None:
        for key, upload in list(self._uploads(self._prefix)):
            self._abort(key, upload)


class _Upload:
    """One object: a single request if it is small, and otherwise blocks sent in the background."""

    def __init__(self, file: S3Location) -> None:
        self._file = file
        self._buffer = bytearray()
        self._blocks: list[Future[dict[str, Any]]] = []
        # Ctrl-C does not reach these threads, so the id of an upload that began is always known.
        self._pool = ThreadPoolExecutor(_BLOCKS_IN_FLIGHT)
        self._abandoned = threading.Event()
        self._begun: Future[Any] | None = None

    def _call(self, method: str, parameters: Mapping[str, Any]) -> Any:
        return self._file._call(method, Key=self._file._key, **parameters)

    def write(self, data: bytes | memoryview, /) -> None:
        rest = memoryview(data).cast("B") if len(data) else memoryview(b"")
        while rest:
            # An object has at most 10,000 blocks, so they grow once it passes 40 GB.
            size = UPLOAD_BLOCK << max(0, len(self._blocks) // 1000 - 4)
            room = size - len(self._buffer)
            self._buffer += rest[:room]
            rest = rest[room:]
            if len(self._buffer) == size:
                self._flush()

    def _flush(self) -> None:
        block, self._buffer = bytes(self._buffer), bytearray()
        self.add("upload_part", Body=block)

    def add(self, method: str, **parameters: Any) -> None:
        if not self._begun:
            begin = until(self._abandoned, self._call)
            self._begun = self._pool.submit(begin, "create_multipart_upload", {})
        if len(self._blocks) >= _BLOCKS_IN_FLIGHT:
            self._blocks[-_BLOCKS_IN_FLIGHT].result()
        send, number = until(self._abandoned, self._send), len(self._blocks) + 1
        self._blocks.append(
            self._pool.submit(send, self._begun.result(), number, method, parameters)
        )

    def _send(
        self, begun: Mapping[str, str], number: int, method: str, parameters: Mapping[str, Any]
    ) -> dict[str, Any]:
        place = {"UploadId": begun["UploadId"], "PartNumber": number}
        answer = self._call(method, {**parameters, **place})
        answer = answer.get("CopyPartResult", answer)
        proofs = ("ETag", f"Checksum{begun.get('ChecksumAlgorithm')}")
        return {"PartNumber": number} | {name: answer[name] for name in proofs if name in answer}

    def _complete(self) -> None:
        if not self._begun:
            self._call("put_object", {"Body": self._buffer})
            return
        if self._buffer:
            self._flush()
        blocks = {"Parts": [block.result() for block in self._blocks]}
        whole = {"UploadId": self._begun.result()["UploadId"], "MultipartUpload": blocks}
        self._call("complete_multipart_upload", whole)
        # A killed run, or a request whose answer was lost, may have begun this object before.
        # The whole folder is asked for, since a directory bucket lists by no other prefix.
        for key, upload in list(self._file._uploads(self._file.folder._prefix)):
            if key == self._file._key:
                self._file._abort(key, upload)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        complete = False
        try:
            if kind is None:
                self._complete()
                complete = True
        finally:
            self._abandoned.set()
            self._pool.shutdown()
            if not complete and self._begun and not self._begun.exception():
                self._file._abort(self._file._key, self._begun.result()["UploadId"])
