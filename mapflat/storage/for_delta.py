"""A place as deltalake reaches it. That library has storage clients of its own."""

from __future__ import annotations

import os

from mapflat.errors import UsageError
from mapflat.storage.location import Location

# deltalake's name for each option of s3fs and of its `client_kwargs`.
_S3_OPTIONS = {
    "key": "aws_access_key_id",
    "aws_access_key_id": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "aws_secret_access_key": "aws_secret_access_key",
    "token": "aws_session_token",
    "aws_session_token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "profile": "aws_profile",
}


def delta_options(table: Location) -> dict[str, str]:
    """deltalake's `storage_options` for a table."""
    protocol, is_url, _ = table.url.partition("://")
    if table.url.startswith("/") or not is_url:
        return {}
    if protocol != "s3":
        raise UsageError(
            f"{table.url} cannot be used as a Delta Lake table", "Use a disk or S3 for that."
        )
    given = {**table.options.get("client_kwargs", {}), **table.options}
    options = {}
    for name, delta_name in _S3_OPTIONS.items():
        if given.get(name):
            options[delta_name] = str(given[name])
    if given.get("anon"):
        options["aws_skip_signature"] = "true"
    endpoint = (
        options.get("aws_endpoint_url")
        or os.environ.get("AWS_ENDPOINT_URL_S3")
        or os.environ.get("AWS_ENDPOINT_URL")
    )
    if endpoint:
        options["aws_endpoint_url"] = endpoint
        options["aws_allow_http"] = str(endpoint.startswith("http://")).lower()
        # Without a region the library would ask the machine's metadata service for one.
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        options.setdefault("aws_region", region or "us-east-1")
    return options
