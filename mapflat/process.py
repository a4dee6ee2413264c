"""Settings for the processes that mapflat has to itself: the command line and its workers."""

from __future__ import annotations

import ctypes
import gc
import os
import sys

# The parameters of glibc's mallopt.
_M_MXFAST = 1
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_HEAP_KEPT = 1 << 30


class _WithoutPandas:
    """Where pandas is installed pyarrow imports it, which takes longer than some whole runs."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("mapflat does not use pandas", name=name)


def tune_process() -> None:
    """Call before importing numpy or pyarrow."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.meta_path.insert(0, _WithoutPandas)
    # Footers make millions of small objects and next to no cycles.
    gc.set_threshold(100_000)
    # By default each large array gets fresh pages, and faulting them in takes longer than most of
    # what is then done with them. So numpy and Arrow share one heap, which keeps what they free.
    libc = ctypes.CDLL(None)
    if sys.platform == "linux" and hasattr(libc, "mallopt"):
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        libc.mallopt(_M_MMAP_THRESHOLD, _HEAP_KEPT)
        libc.mallopt(_M_TRIM_THRESHOLD, _HEAP_KEPT)
        libc.mallopt(_M_ARENA_MAX, 2)
        libc.mallopt(_M_MXFAST, 0)  # its bins only slow down pyarrow's many small objects
        # On a virtual machine, huge pages made short runs about 4% slower.
        os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
