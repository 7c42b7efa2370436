"""Measures a pool's child for `worker_max_memory_per_child`."""

import resource
import sys
from contextlib import suppress
from pathlib import Path


def measure_peak_kib() -> int:
    """Return the peak resident memory of this process since it was spawned, in KiB."""
    # On Linux `ru_maxrss` survives `exec`, so it starts at the parent's peak. `VmHWM` starts at zero.
    with suppress(OSError), Path("/proc/self/status").open("rb") as status:
        for line in status:
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1])
    max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return max_rss // 1024 if sys.platform == "darwin" else max_rss  # macOS reports bytes.
