"""What a plan tells the compiled loops: the method that is compiled in, and where its tables are.

An array is a stack of planes, a plane of rows and a row of pixels. Going *down* blends whole rows; going
*across* resamples within a row.
"""

from typing import NamedTuple

from .machine import REGISTER_BYTES

GROUP = 4
"""Rows that usually go across together, sharing each load of weights."""
OVERRUN = 2 * REGISTER_BYTES
"""A group may read this many elements beyond each of its rows, and ignores them."""


class Method(NamedTuple):
    """A way across. Each has a module that makes its tables and reads them."""

    name: str = ""
    rows: int = GROUP
    """That go across together."""
    length: int = 0
    """The lanes of a pixel or of a run of outputs, where that is compiled in."""
    parts: int = 1
    """The runs of outputs in a register."""
    limbs: int = 0
    """If a step takes two taps: the pieces that its weights are cut into."""

    @classmethod
    def read(cls, spelling: str) -> "Method":
        name, *numbers = spelling.split(" ")
        return cls(name, *map(int, numbers))

    def __str__(self) -> str:
        return " ".join(map(str, self))


class Layout(NamedTuple):
    """Lengths are in elements. Fields that name a table hold its address."""

    in_rows: int
    """From one plane to the next, in rows; `in_pitch` is from one row to the next."""
    in_pitch: int
    out_rows: int
    in_length: int
    out_length: int
    channels: int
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
    # Each thread's memory: a workspace for the method, then scratch rows.
    workspace_bytes: int = 0
    scratch_rows: int = 0
    """A power of two."""
    scratch_stride: int = 0
    thread_bytes: int = 0
    # Across: a row's outputs are made in runs. The methods say what their tables hold.
    runs: int = 0
    run_length: int = 0
    steps: int = 0
    windows: int = 0
    indices: int = 0
    across_weights: int = 0
    tables: int = 0
    limb_shift: int = 0
