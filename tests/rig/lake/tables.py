"""What another engine does with a table, through pyiceberg: tables.py CATALOG TABLE COMMAND ARGUMENT, the first and last as JSON."""

import contextlib
import datetime
import json
import re
import sys
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from answers import answer, count_and_cents, stream_integers
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan
from pyiceberg.schema import Schema
from pyiceberg.table import Table


def rows(table: Table, condition: str | None) -> object:
    return (
        table.scan(row_filter=condition or "true")
        .to_arrow()
        .to_pylist(maps_as_pydicts="strict")
    )


def totals(table: Table, column: str) -> object:
    return count_and_cents(table.scan(selected_fields=(column,)).to_arrow()[column])


def integers(table: Table, columns: list[str]) -> None:
    """One data file at a time, in the order of their commits."""
    current, scan = table.current_snapshot(), table.scan(selected_fields=tuple(columns))
    committed = {
        entry.data_file.file_path: entry.sequence_number
        for manifest in (current.manifests(table.io) if current else [])
        for entry in manifest.fetch_manifest_entry(table.io)
    }
    reader = ArrowScan(table.metadata, table.io, scan.projection(), AlwaysTrue())
    tasks = sorted(scan.plan_files(), key=lambda own: committed[own.file.file_path])
    stream_integers((reader.to_table([task]) for task in tasks), columns)


def describe(table: Table, _: None) -> object:
    schema, current = table.schema(), table.current_snapshot()
    files = [task.file for task in table.scan().plan_files()]
    summaries = [
        snapshot.summary
        for snapshot in sorted(table.snapshots(), key=lambda own: own.timestamp_ms)
    ]
    return {
        "columns": {
            field.name: re.sub(r"\d+: |optional ", "", str(field.field_type))
            for field in schema.fields
        },
        "identifiers": sorted(schema.identifier_field_names()),
        "summaries": [summary and summary.model_dump() for summary in summaries],
        "manifests": len(current.manifests(table.io)) if current else 0,
        "files": [
            {"rows": file.record_count, "bytes": file.file_size_in_bytes}
            for file in files
        ],
    }


def append(table: Table, new: list[dict[str, Any]]) -> None:
    """One commit for each row."""
    for row in new:
        while True:
            try:
                table.refresh().append(
                    pa.Table.from_pylist([row], schema=table.schema().as_arrow())
                )
                break
            except CommitFailedException:
                continue


def rewrite(table: Table, _: None) -> None:
    """Moves every row to a new file, and expires all earlier snapshots."""
    table.overwrite(table.scan().to_arrow())
    expire(table, 0)


def expire(table: Table, seconds: int) -> None:
    """Expires the snapshots that are older than that, however busy the table is."""
    before = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=seconds)
    while True:
        with contextlib.suppress(CommitFailedException):
            table.refresh().maintenance.expire_snapshots().older_than(before).commit()
            return


def roll_back(table: Table, _: None) -> None:
    current = table.current_snapshot()
    assert current and current.parent_snapshot_id
    table.manage_snapshots().rollback_to_snapshot(current.parent_snapshot_id).commit()


COMMANDS: list[Callable[[Table, Any], object]] = [
    rows,
    totals,
    integers,
    describe,
    append,
    rewrite,
    expire,
    roll_back,
]


def main(settings: dict[str, str], name: str, command: str, argument: Any) -> object:
    catalog = load_catalog(settings.pop("name"), **settings)
    if command == "create":
        catalog.create_namespace_if_not_exists(name.split(".")[0])
        catalog.create_table(name, Schema.model_validate(argument))
        return None
    if command == "drop":
        catalog.drop_table(name)
        return None
    return next(own for own in COMMANDS if own.__name__ == command)(
        catalog.load_table(name), argument
    )


if __name__ == "__main__":
    answer(
        main(json.loads(sys.argv[1]), sys.argv[2], sys.argv[3], json.loads(sys.argv[4]))
    )
