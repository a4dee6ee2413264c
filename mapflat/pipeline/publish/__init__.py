"""Publish: put the checked files in place, and record what the run did. Start at stage.py."""
