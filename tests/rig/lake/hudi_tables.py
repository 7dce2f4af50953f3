"""Reads a table through Hudi's Python package: hudi_tables.py PATH OPTIONS COMMAND ARGUMENT, the second and last as JSON."""

import json
import sys
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from answers import answer, count_and_cents, stream_integers
from hudi import HudiQueryType, HudiReadOptions, HudiTable


def as_rows(batches: list[pa.RecordBatch]) -> list[dict[str, Any]]:
    return [
        row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict")
    ]


def rows(table: HudiTable, filters: list[list[str]] | None) -> object:
    options = HudiReadOptions().with_filters([tuple(own) for own in filters or []])
    return as_rows(table.read(options))


def increments(table: HudiTable, ends: list[str]) -> object:
    """The rows of one incremental query after another, each up to one of these times of completion."""
    options = HudiReadOptions().with_query_type(HudiQueryType.Incremental)
    return [
        row
        for start, end in zip(["20000101000000000", *ends], ends)
        for row in as_rows(
            table.read(options.with_start_timestamp(start).with_end_timestamp(end))
        )
    ]


def commits(table: HudiTable, _: None) -> object:
    timeline = table.get_timeline()
    return [
        json.loads(timeline.get_instant_metadata_in_json(instant))
        for instant in timeline.get_completed_commits()
    ]


def totals(table: HudiTable, column: str) -> object:
    batches = table.read(HudiReadOptions().with_projection([column]))
    return count_and_cents(pa.chunked_array(batch[column] for batch in batches))


def integers(table: HudiTable, columns: list[str]) -> None:
    """One data file at a time, in the order of their instants."""
    reader = table.create_file_group_reader_with_options()
    files = sorted(table.get_file_slices(), key=lambda own: own.creation_instant_time)
    stream_integers((pa.table(reader.read_file_slice(file)) for file in files), columns)


COMMANDS: list[Callable[[HudiTable, Any], object]] = [
    rows,
    increments,
    commits,
    totals,
    integers,
]

if __name__ == "__main__":
    command = next(own for own in COMMANDS if own.__name__ == sys.argv[3])
    answer(
        command(
            HudiTable(sys.argv[1], json.loads(sys.argv[2])), json.loads(sys.argv[4])
        )
    )
