"""How the scripts that read tables give their answers."""

import base64
import datetime
import json
import re
import struct
import sys
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc


def spelled(value: object) -> str:
    """A value that JSON has no type for, as Weir's docs spell it."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, datetime.datetime | datetime.time):
        return re.sub(r"(\.\d*[1-9])0+", r"\1", value.isoformat()).replace(
            "+00:00", "Z"
        )
    return str(value)


def answer(value: object) -> None:
    print(json.dumps(value, default=spelled))


def count_and_cents(amounts: pa.ChunkedArray) -> list[int]:
    return [len(amounts), int(pc.sum(amounts).as_py() * 100)]


def stream_integers(files: Iterable[pa.Table], columns: list[str]) -> None:
    """Writes these columns of each file, sorted by the first.

    A file is its number of rows and then each column, all as native 64-bit integers. A count of -1 ends them.
    """
    for unsorted in files:
        file = unsorted.flatten().sort_by(columns[0])
        sys.stdout.buffer.write(struct.pack("q", len(file)))
        for name in columns:
            values = file[name].fill_null(-1).cast(pa.int64()).combine_chunks()
            sys.stdout.buffer.write(values.buffers()[1][: 8 * len(file)])
    sys.stdout.buffer.write(struct.pack("q", -1))
