"""Aliases that have moved to spec.py."""

from mapflat.pipeline.convert.spec import Layouts, Surveys

__all__ = ["Layouts", "Surveys"]
