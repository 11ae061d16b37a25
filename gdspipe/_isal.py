"""ISA-L's CRC-32 and gzip reader, wrapped so that they do not slow the thread that calls them.

ISA-L returns with the upper halves of the CPU's vector registers still in use. Until something clears them, recent
Intel CPUs stall at each switch between SSE and AVX instructions, and some of NumPy's loops take seven times as long.
"""

import numpy as np
from isal import igzip, isal_zlib

_ZEROS = np.zeros(64)


def _clear_vector_registers() -> None:
    """NumPy's AVX loops end with `vzeroupper`, the instruction that does this."""
    np.add(_ZEROS, _ZEROS)


def crc32(data: bytes | memoryview, crc: int) -> int:
    crc = isal_zlib.crc32(data, crc)
    _clear_vector_registers()
    return crc


class GzipFile(igzip.IGzipFile):
    def read(self, size: int | None = -1) -> bytes:
        try:
            return super().read(size)
        finally:
            _clear_vector_registers()
