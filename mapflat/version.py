"""The release number, on its own so that packaging can read it without imports."""

VERSION = "0.2.0"
