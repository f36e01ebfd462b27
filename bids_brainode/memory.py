"""How a job's processes give memory back. The defaults suit a process that is not always busy."""

import atexit
import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The numbers of these options in glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector from the libraries that load meanwhile. Searching them takes half a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def reuse_memory() -> None:
    """Collect garbage seldom, and keep freed pages for the next array."""
    # Figures and workflows make so many objects that collecting them as often as usual costs a tenth of their time.
    gc.set_threshold(100_000)
    # Python would search them all again as it exits, for up to a second.
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        # It would return each large array's pages to the system, and fetching them again costs another tenth.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**27)
