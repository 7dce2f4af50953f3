"""Batches and answers, as docs/contract.md lays them out."""

import struct
from dataclasses import dataclass

MISSING, NULL, BOOL, NUMBER, TEXT, JSON, BYTES = range(7)
NEVER = 2**63 - 1
SET, REJECT = 1, 3


@dataclass(frozen=True)
class Cell:
    kind: int
    data: bytes = b""

    def pack(self) -> bytes:
        return struct.pack("<I", len(self.data) * 16 + self.kind) + self.data


class Batch:
    def __init__(self, buffer: bytes) -> None:
        self.buffer = buffer
        self.rows: int
        self.rows, _, timed = struct.unpack_from("<III", buffer)
        self.cells = 16 + 24 * self.rows * timed

    def cell(self, column: int, row: int) -> Cell:
        at = self.cells + 8 * (column * self.rows + row)
        start, tag = struct.unpack_from("<II", self.buffer, at)
        return Cell(tag % 16, self.buffer[start : start + tag // 16])


class Answer:
    """It drops every row that is not kept."""

    def __init__(self, rows: int) -> None:
        self.verdicts = bytearray(rows)
        self.changes = bytearray()

    def keep(self, row: int) -> None:
        self.verdicts[row] = 1

    def set(self, row: int, path: str, value: Cell) -> None:
        self.changes += struct.pack("<BI", SET, row) + text(path) + value.pack()

    def reject(self, row: int, reason: str, message: str) -> None:
        self.changes += struct.pack("<BI", REJECT, row) + text(reason) + text(message)

    def finish(self, wake: int = NEVER) -> bytes:
        header = struct.pack("<qI", wake, len(self.verdicts))
        return header + self.verdicts + self.changes


def text(words: str) -> bytes:
    return Cell(TEXT, words.encode()).pack()
