"""A second opinion on published data. Only `digest` uses the conversion's reader or kernel.

From the top down:

- `dataset` verifies one dataset. `published` checks its footers, `pairing` finds each part's flat
  rows, `checksums` hashes its files, and `recording` writes the verdict to the ledger.
- `parts` compares parts with their flat rows, in the tasks that `task_planning` makes.
- `compare` runs one task. `source_rows` or `table_rows` reads the source and `flat_reader` the
  output, all through DuckDB in `engine`.
- `sparse_chunks`, `large_rows` and `tiny_parts` serve where DuckDB's own reading takes too much
  time or memory. They rearrange pages in memory, and DuckDB decodes those.
- `cells` leads each source value to its flat cell, and `flat_cells` compares the two.
"""
