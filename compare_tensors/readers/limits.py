"""The sizes past which a file is refused rather than read. docs/formats.md states them."""

RANK = 32
NESTING = 64  # of containers around tensors: JSON objects, dicts, folders
NAME = 1024  # characters, of the name of a JSON container, which each member's name repeats
HEADER_BYTES = 100 * 2**20
INFLATED_BYTES = 2**31  # of one compressed member or image, which has to be held in memory
TEXT_BYTES = 2**32  # of one JSON or text file, likewise
TENSORS = 1_000_000  # in one set
PRINTOUT_BYTES = 2**28  # of a printout, a log or C source, whose numbers all become Python objects
STREAM_BYTES = 2**31  # of a pipe, which is copied to a temporary file
WRITER_SECONDS = 3  # that a named pipe may be without a writer; a shell opens both ends at once
SILENCE_SECONDS = 600  # that its writer may then be silent, as while it runs a model
