"""The record that tells the compiled loops where their tables are.

An array is a stack of planes, a plane of rows and a row of pixels. Going *down* blends whole rows; going
*across* resamples within a row.
"""

from typing import NamedTuple

GROUP = 4
"""Rows that go across together, sharing each load of weights."""


class Layout(NamedTuple):
    """Lengths are in elements. Fields that name a table hold its address."""

    in_rows: int
    out_rows: int
    in_length: int
    out_length: int
    source_length: int = 0
    """Of the whole array, as is the next."""
    total_out_rows: int = 0
    chunk_rows: int = 0
    """Output rows that a thread takes at a time."""
    # Down: output row r blends down_rows[k] by down_weights[k], for k in down_starts[r]:down_starts[r + 1].
    down_starts: int = 0
    down_rows: int = 0
    down_weights: int = 0
    used_rows: int = 0
    """When across comes first: the input rows that are needed. `down_rows` then indexes these."""
    used_count: int = 0
    scratch_rows: int = 0
    """A power of two."""
    scratch_stride: int = 0
    scratch_bytes: int = 0
    # Across, for wide pixels: a table like down's, whose rows are pixels.
    channels: int = 1
    pixel_starts: int = 0
    pixel_sources: int = 0
    # Across, for narrow pixels: each block of outputs is picked from a window that moves by one pixel a tap.
    blocks: int = 0
    block_length: int = 0
    block_windows: int = 0
    block_indices: int = 0
    index_bytes: int = 0
    """Of one block."""
    block_taps: int = 0
    tap_stride: int = 0
    block_tables: int = 0
    across_weights: int = 0
