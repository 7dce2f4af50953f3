"""Keeps a record only if a field differs from the key's last, and adds that one."""

import json

from layout import NULL, Answer, Batch, Cell
from wit.exports.weir import plugin_v1
from wit.exports.weir.plugin_v1 import operator

SCHEMA = {
    "type": "object",
    "properties": {"field": {"type": "string", "description": "The field to watch."}},
    "required": ["field"],
    "additionalProperties": False,
}


# componentize-py makes a new `Operator` for each call, so what lasts is on the class.
@operator.guest
class Operator(plugin_v1.Operator):
    key_fields = 0
    last: dict[bytes, Cell]
    # The size of the chunk that this snapshot has given, if it has.
    given: int | None = None

    def describe(self) -> operator.Description:
        return operator.Description("changes", "0.1.0", 1, [], json.dumps(SCHEMA))

    def open(self, settings: operator.Settings) -> operator.Needs:
        Operator.key_fields, Operator.last = len(settings.key), {}
        field = json.loads(settings.config)["field"]
        return operator.Needs(
            key=True, fields=[field], lookups=[], time=False, state_settings=field
        )

    def process(self, batch: bytes) -> bytes:
        rows = Batch(batch)
        answer = Answer(rows.rows)
        for row in range(rows.rows):
            key, value = rows.cell(0, row).data[: -self.key_fields], rows.cell(1, row)
            previous = self.last.get(key, Cell(NULL))
            if value.kind <= NULL:
                answer.reject(row, "rejected", "the field is null or missing")
            elif value != previous:
                self.last[key] = value
                answer.keep(row)
                answer.set(row, "previous", previous)
        return answer.finish()

    def advance(self, watermark: int) -> bytes:
        return Answer(0).finish()

    def snapshot(self, scope: operator.Scope) -> operator.Piece:
        """Everything in one chunk, whatever the scope: it tracks no changes."""
        if self.given is not None:
            size, Operator.given = self.given, None
            return operator.Piece_Done(operator.Summary(full=True, size=size))
        entries = [[k.hex(), v.kind, v.data.hex()] for k, v in self.last.items()]
        chunk = json.dumps(entries).encode()
        Operator.given = len(chunk)
        return operator.Piece_Chunk(chunk)

    def restore(self, chunk: bytes, state_version: int, watermark: int) -> None:
        Operator.last = {
            bytes.fromhex(key): Cell(kind, bytes.fromhex(data))
            for key, kind, data in json.loads(chunk)
        }
