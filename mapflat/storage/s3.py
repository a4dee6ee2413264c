"""A place in S3.

The requests are spelled out here, because s3fs's file methods take two or three where one does.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self

from mapflat.errors import UsageError
from mapflat.storage.location import Entry, Listing, Location, Writable
from mapflat.storage.remote import RemoteLocation, entry_of
from mapflat.storage.s3_client import BucketClient
from mapflat.storage.s3_upload import Upload
from mapflat.tuning import Tuning


class S3Location(RemoteLocation):
    @classmethod
    def parse(cls, url: str, options: Mapping[str, Any], tuning: Tuning) -> Self:
        path = url.partition("://")[2].strip("/")
        bucket = path.partition("/")[0]
        if not bucket or ":" in bucket or "@" in bucket:
            raise UsageError(
                "an S3 URL has the form s3://BUCKET/PATH",
                "Credentials and endpoints go in the environment, or under [storage.source].",
            )
        return cls("s3", path, {**options, "use_listings_cache": False}, tuning)

    @property
    def walks_in_pages(self) -> bool:
        return True

    @property
    def _client(self) -> BucketClient:
        return BucketClient(self._bucket, self.url, self._options, self.tuning)

    @property
    def _bucket(self) -> str:
        return self.path.partition("/")[0]

    @property
    def _key(self) -> str:
        return self.path.partition("/")[2]

    @property
    def _prefix(self) -> str:
        return f"{self._key}/" if self._key else ""

    def _read_range(self, start: int | None, end: int | None) -> bytes:
        return self._client.read(self._key, start, end)

    def _list(self, prefix: str, **parameters: Any) -> Listing:
        """All pages of a listing, with names relative to this folder."""
        listing = Listing([], [])
        name_start = len(self._prefix)
        while True:
            page = self._client.call("list_objects_v2", Prefix=prefix, **parameters)
            for folder in page.get("CommonPrefixes", ()):
                listing.folders.append(folder["Prefix"][name_start:].removesuffix("/"))
            for file in page.get("Contents", ()):
                if not file["Key"].endswith("/"):  # a console's marker for a folder
                    name = file["Key"][name_start:]
                    listing.files.append(entry_of(name, {**file, "size": file["Size"]}))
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
            head = self._client.call("head_object", Key=self._key)
        except FileNotFoundError:
            return None
        except PermissionError:
            # The usual policy covers `lake/*`, and so denies the question whether `lake` is a file.
            if self._is_listed():
                raise
            self.is_folder()  # raises if there is no access at all
            return None
        return entry_of(self.name, {**head, "size": head["ContentLength"]})

    def _is_listed(self) -> bool:
        with suppress(PermissionError):
            page = self._client.call("list_objects_v2", Prefix=self._key, MaxKeys=1)
            return any(file["Key"] == self._key for file in page.get("Contents", ()))
        return False

    def is_folder(self) -> bool:
        page = self._client.call("list_objects_v2", Prefix=self._prefix, MaxKeys=1)
        return bool(page.get("Contents") or page.get("IsTruncated"))

    @contextmanager
    def create(self, *, durable: bool = False) -> Iterator[Writable]:
        with Upload(self._client, self._key) as upload:
            yield upload

    def write_new(self, data: bytes) -> None:
        self._client.call("put_object", Key=self._key, Body=data, IfNoneMatch="*")

    def copy_to(self, target: Location, size: int | None = None) -> None:
        if isinstance(target, S3Location) and target._options == self._options:
            self._copy_on_server(target, self.size() if size is None else size)
        else:
            super().copy_to(target)

    def _copy_on_server(self, target: S3Location, size: int) -> None:
        source = {"Bucket": self._bucket, "Key": self._key}
        block_size = self.tuning.server_copy_size
        if size <= block_size:
            target._client.call("copy_object", Key=target._key, CopySource=source)
            return
        with Upload(target._client, target._key) as upload:
            for start in range(0, size, block_size):
                upload.copy_range(source, start, min(start + block_size, size))

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._client.call("delete_object", Key=self._key)

    def delete_empty_folders(self) -> None:
        """S3 has no folders."""

    def unfinished_uploads(self) -> list[str]:
        uploads = self._client.unfinished_uploads(self._prefix)
        return [key.removeprefix(self._prefix) for key, _ in uploads]

    def abort_uploads(self) -> None:
        for key, upload_id in self._client.unfinished_uploads(self._prefix):
            self._client.abort_upload(key, upload_id)
