"""The systems that load the output: their limits, and the names, types and SQL that fit them."""
