"""The sizes, thresholds and waits that a test may lower, to reach with little data what much does.

No user can set them, and they are no part of the settings' fingerprint. The record starts out in
`Config.tuning`, and travels to the workers inside their tasks.
"""

from __future__ import annotations

from msgspec import Struct


class Tuning(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Sizes are in bytes."""

    # A unit's memory, unless a budget asks for more or allows less. It bounds a worker's peak.
    unit_memory: int = 256 << 20
    # However small the budget. Below this, the time goes to handling units and not to their rows.
    least_unit_memory: int = 1 << 20
    # A unit sees more than a sample does. With so few row groups, redoing one costs less.
    row_groups_without_sample: int = 16

    # Readers share out their work, and skip it, by row group.
    most_rows_per_row_group: int = 1 << 20
    # Keeps a footer near 20 MB. Readers refuse 100 MB, and take ten times its size to parse one.
    most_chunks_per_file: int = 200_000
    # A chunk takes about 150 bytes even if it holds nothing, so this many take 75 MB.
    chunks_always_allowed: int = 500_000
    # A source row group of mostly flat columns is not joined with others from this many rows on, so
    # that its chunks can be reused. Smaller ones would make the output slow to read.
    least_rows_to_reuse: int = 100_000
    # A struct whose rows are decoded in several batches is taken in slices of so many leaves.
    leaves_per_slice: int = 16
    # Readers decompress a page as a whole.
    page_size: int = 2 << 20

    # With fewer rows, a column costs more in calls than in work, so like ones are handled together.
    short_column_rows: int = 4096
    # Where chunks decode to less than this, the cost is per chunk, so all columns are read at once.
    tiny_chunk_size: int = 100_000
    # Small Hive folders are converted together. Past this many, the calls saved no longer count.
    most_folders_per_band: int = 64
    # What a chunk's metadata takes in memory, as written and as read back.
    memory_per_chunk: int = 2048

    # So many keys of a map are looked at to tell ids from names.
    keys_probed: int = 1 << 14
    # Id-like keys are counted in 2**n buckets: few enough to stay in the processor's cache.
    key_bucket_bits: int = 17
    # Hashing makes several temporaries for each cell, which should stay in that cache too.
    cells_digested_at_once: int = 1 << 16
    # Parsing JSON makes temporaries of several times the size of the text.
    json_parsed_at_once: int = 4 << 20

    # `verify` reads a wide table as sparse from these on, to save memory. A long table is read so
    # to save time, from the thresholds in `verification.flat_rows` on.
    sparse_from_columns: int = 1_024
    sparse_from_rows_per_file: int = 1_024
    sparse_from_cells_per_value: int = 64
    # What a value takes with its row number, while it waits for its batch.
    memory_per_sparse_value: int = 48
    # However small the budget, `verify` lets DuckDB take this before it reads a column by pages.
    least_duckdb_memory: int = 96 << 20
    # Where DuckDB cannot hold a struct, it is compared in slices of at most so many leaves.
    leaves_verified_at_once: int = 128

    # The pause doubles after each attempt, so a store may be down for about 20 seconds.
    request_attempts: int = 9
    first_pause_seconds: float = 0.1
    # A larger object is copied in parts of this size, each a request that can be tried again.
    server_copy_size: int = 128 << 20
    # A lease outlasts several renewals that fail, and a holder that stalls for a while.
    lease_renewal_seconds: float = 5
    lease_expiry_seconds: float = 60
    lease_poll_seconds: float = 0.5
    # In a long run, a dataset whose listing is older than this is listed again on its turn.
    listing_lifetime_seconds: float = 30
    # The listings of a lake's further datasets wait on disk. A file takes about 400 bytes.
    listed_files_in_memory: int = 20_000

    # For the sensor, a writer that leaves no marker is done once its parts are still for this long.
    quiet_seconds: float = 30
    # The pause before each further run, after a failure that may pass.
    retry_seconds: tuple[float, ...] = (60, 600, 3600)
    # A touched file is told from a rewritten one by reading it. More than this is left to a run.
    most_read_by_sensor: int = 256 << 20
    # A tick looks at so many datasets side by side, and at the clock in between.
    datasets_per_sensor_batch: int = 64


DEFAULT_TUNING = Tuning()
