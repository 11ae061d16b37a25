"""The one hash behind buckets and splits. Stored pipelines depend on it, so version 1 never changes.

With arithmetic modulo 2**64, and `mix` the finalizer of SplitMix64:

- null hashes to 0;
- a number hashes to `mix(bits + GOLDEN)`, its bits being those of an int64, uint64 or float64;
- bytes are cut into little-endian words w1, w2... of eight, the last padded with zeros, and hash to
  `mix((length + 1) * LENGTH + mix(w1 + 1 * GOLDEN) + mix(w2 + 2 * GOLDEN) + ...)`.

Words are summed rather than chained so that NumPy can hash all the words of a column at once.
"""

from typing import Any

import numpy as np
import pyarrow as pa

VERSION = 1
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LENGTH = np.uint64(0xD1B54A32D192ED03)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_BLOCK_ROWS = 1 << 15  # Keeps the temporaries in the CPU's cache.


def mix(words: Any) -> Any:
    """Scramble a NumPy or CuPy array of uint64, one to one."""
    words = words ^ (words >> np.uint64(30))
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def shuffle_keys(rows: int, seed: int, groups: np.ndarray | None, count: int) -> np.ndarray:
    """Sorting these shuffles each group. From the top, a key has its group, a hash of its row, and the row itself."""
    numbers, group_bits, row_bits = np.arange(rows, dtype=np.uint64), count.bit_length(), rows.bit_length()
    keys = mix(numbers * GOLDEN + np.uint64(seed)) >> np.uint64(group_bits + row_bits) << np.uint64(row_bits) | numbers
    return keys if groups is None else keys | groups.astype(np.uint64) << np.uint64(64 - group_bits)


def hash_keys(keys: pa.ChunkedArray) -> np.ndarray:
    hashes, done = np.empty(len(keys), np.uint64), 0
    for chunk in keys.chunks:
        for start in range(0, len(chunk), _BLOCK_ROWS):
            block = chunk.slice(start, _BLOCK_ROWS)
            part = hashes[done : done + len(block)]
            part[:] = _hash_numbers(block) if pa.types.is_primitive(keys.type) else _hash_bytes(block)
            if block.null_count:
                part *= block.is_valid().to_numpy(zero_copy_only=False)
            done += len(block)
    return hashes


def _hash_numbers(block: pa.Array) -> np.ndarray:
    return mix(np.frombuffer(block.buffers()[1], np.uint64, len(block), block.offset * 8) + GOLDEN)


def _hash_bytes(block: pa.Array) -> np.ndarray:
    _, offsets_buffer, data = block.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int32, len(block) + 1, block.offset * 4).astype(np.int64)
    starts, lengths, size = offsets[:-1] - offsets[0], np.diff(offsets), int(offsets[-1] - offsets[0])
    padded = np.zeros(size + 8, np.uint8)
    if size:
        padded[:size] = np.frombuffer(data, np.uint8, size, int(offsets[0]))
    word_at = np.ndarray(size + 1, "<u8", padded, strides=(1,))
    total = (lengths + 1).view(np.uint64) * _LENGTH
    if lengths.max() <= 8:
        return mix(total + mix((word_at[starts] & _LOW_BYTES[lengths]) + GOLDEN) * (lengths > 0))
    counts = (lengths + 7) >> 3
    ends = np.cumsum(counts)
    place = np.arange(ends[-1]) - np.repeat(ends - counts, counts)
    left = np.minimum(np.repeat(lengths, counts) - 8 * place, 8)
    words = word_at[np.repeat(starts, counts) + 8 * place] & _LOW_BYTES[left]
    sums = np.zeros(len(words) + 1, np.uint64)
    np.cumsum(mix(words + (place + 1).view(np.uint64) * GOLDEN), out=sums[1:])
    return mix(total + sums[ends] - sums[ends - counts])
