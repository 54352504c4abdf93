"""glibc keeps freed memory that lies between live blocks. oneDNN leaves a small block for every input
size that it meets, so work on many sizes would hold gigabytes that nothing uses."""

import ctypes
import platform


def release_freed_memory() -> None:
    if platform.libc_ver()[0] == 'glibc':
        ctypes.CDLL(None).malloc_trim(0)
