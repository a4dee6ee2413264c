"""Writing one S3 object, which appears whole or not at all.

s3fs's file objects fail the fault tests. One that is interrupted publishes the bytes written so
far, and a lost answer leaves an unfinished upload behind, which is billed until it is aborted.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from mapflat.storage.retries import until
from mapflat.storage.s3_client import BucketClient

_BLOCK_SIZE = 8 << 20
_BLOCKS_IN_FLIGHT = 3


class Upload:
    """One request if the object is small, and otherwise blocks that are sent in the background.

    The object is completed when the `with` block ends, or abandoned if that raises.
    """

    def __init__(self, client: BucketClient, key: str) -> None:
        self._client = client
        self._key = key
        self._buffer = bytearray()
        self._blocks: list[Future[dict[str, Any]]] = []
        # Ctrl-C does not reach these threads, so the id of an upload that began is always known.
        self._pool = ThreadPoolExecutor(_BLOCKS_IN_FLIGHT)
        self._abandoned = threading.Event()
        self._begun: Future[Any] | None = None  # the answer to create_multipart_upload

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        is_complete = False
        try:
            if error_type is None:
                self._complete()
                is_complete = True
        finally:
            self._abandoned.set()
            self._pool.shutdown()
            if not is_complete and self._begun and not self._begun.exception():
                self._client.abort_upload(self._key, self._begun.result()["UploadId"])

    def write(self, data: bytes | memoryview, /) -> None:
        if len(data) == 0:  # an empty view cannot be cast
            return
        rest = memoryview(data).cast("B")
        while rest:
            missing = self._block_size - len(self._buffer)
            self._buffer += rest[:missing]
            rest = rest[missing:]
            if len(self._buffer) == self._block_size:
                self._send_buffer()

    def copy_range(self, source: Mapping[str, str], start: int, end: int) -> None:
        """Append bytes of another object, which do not leave the server."""
        byte_range = f"bytes={start}-{end - 1}"
        self._add_block("upload_part_copy", {"CopySource": source, "CopySourceRange": byte_range})

    @property
    def _block_size(self) -> int:
        """An object has at most 10,000 blocks, so from the 5,000th on they double every 1,000."""
        doublings = max(0, len(self._blocks) // 1000 - 4)
        return _BLOCK_SIZE << doublings

    def _call(self, method: str, parameters: Mapping[str, Any]) -> Any:
        return self._client.call(method, Key=self._key, **parameters)

    def _send_buffer(self) -> None:
        block = bytes(self._buffer)
        self._buffer = bytearray()
        self._add_block("upload_part", {"Body": block})

    def _add_block(self, method: str, parameters: Mapping[str, Any]) -> None:
        if not self._begun:
            begin = until(self._abandoned, self._call)
            self._begun = self._pool.submit(begin, "create_multipart_upload", {})
        if len(self._blocks) >= _BLOCKS_IN_FLIGHT:  # waiting here bounds the memory
            self._blocks[-_BLOCKS_IN_FLIGHT].result()
        send = until(self._abandoned, self._send_block)
        number = len(self._blocks) + 1
        block = self._pool.submit(send, self._begun.result(), number, method, parameters)
        self._blocks.append(block)

    def _send_block(
        self, begun: Mapping[str, str], number: int, method: str, parameters: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Gives what complete_multipart_upload must be told of the block."""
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
            self._send_buffer()
        blocks = {"Parts": [block.result() for block in self._blocks]}
        upload_id = self._begun.result()["UploadId"]
        self._call("complete_multipart_upload", {"UploadId": upload_id, "MultipartUpload": blocks})
        self._abort_earlier_uploads()

    def _abort_earlier_uploads(self) -> None:
        """A killed run, or a request whose answer was lost, may have begun this object before."""
        # The whole folder is asked for, since a directory bucket lists by no other prefix.
        folder, slash, _ = self._key.rpartition("/")
        for key, upload_id in self._client.unfinished_uploads(folder + slash):
            if key == self._key:
                self._client.abort_upload(key, upload_id)
