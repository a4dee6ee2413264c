"""Joining the template, its style, its scripts and the data into one file."""

from __future__ import annotations

import base64
import gzip
import hashlib
import json
from importlib import resources
from string import Template

import msgspec

from mapflat.report.content import ReportContent
from mapflat.report.lineage import Lineage

# How every report begins, which tells it from a file that must not be replaced.
OPENING = b"<!doctype html>\n<!-- mapflat report -->\n"
# They become one module, so each can use what the others define.
_SCRIPTS = (
    "elements.js",
    "address.js",
    "overview.js",
    "attention.js",
    "charts.js",
    "datasets.js",
    "details.js",
    "search.js",
    "lineage.js",
    "main.js",
)


def render(content: ReportContent, lineage: Lineage) -> bytes:
    style = _read("report.css")
    script = "\n".join(map(_read, _SCRIPTS))
    # The browser itself then holds the page to this one script, and off the network.
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    html = Template(_read("report.html")).substitute(
        policy=policy,
        style=style,
        script=script,
        content=_packed(content),
        lineage=_packed(lineage),
    )
    return OPENING + html.encode()


def _read(name: str) -> str:
    return (resources.files("mapflat.report") / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _packed(data: ReportContent | Lineage) -> str:
    """Gzipped JSON in base64. It is small, and no name in it can be taken for markup."""
    # Unlike msgspec's, this encoder takes file names that are not UTF-8.
    text = json.dumps(msgspec.to_builtins(data), separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6)).decode()
