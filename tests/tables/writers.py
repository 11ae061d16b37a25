"""Delta Lake and Iceberg tables, written from their specifications, since Python's writers make no deletes."""

import itertools
import json
import uuid
import zlib
from urllib.parse import quote

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def z85(data):
    words = (int.from_bytes(data[at : at + 4].ljust(4, b"\0")) for at in range(0, len(data), 4))
    return "".join(_Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def bitmap(positions):
    return bytes([0xD1, 0xD3, 0x39, 0x64]) + BitMap64(positions).serialize()


def framed(data):
    return len(data).to_bytes(4) + data + zlib.crc32(data).to_bytes(4)


def write(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, store_schema=False, **options)
    return path.stat().st_size


def column(name, kind, id=None, stored=None):
    mapping = {"delta.columnMapping.id": id, "delta.columnMapping.physicalName": stored} if id else {}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapping}


class Delta:
    def __init__(self, root, columns, *, partition=(), mode="none", features=()):
        self.root, self._id, self._partition, self._mode = root, str(uuid.uuid4()), list(partition), mode
        self._versions, self._added = itertools.count(), {}
        features = ["deletionVectors", *features, *["columnMapping"] * (mode != "none")]
        protocol = {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": features,
            "writerFeatures": features,
        }
        self.commit({"protocol": protocol}, self.schema(columns))

    def commit(self, *actions):
        (self.root / "_delta_log").mkdir(parents=True, exist_ok=True)
        (self.root / f"_delta_log/{next(self._versions):020}.json").write_text("\n".join(map(json.dumps, actions)))

    def schema(self, columns):
        about = {"id": self._id, "format": {"provider": "parquet", "options": {}}, "partitionColumns": self._partition}
        settings = {"delta.columnMapping.mode": self._mode, "delta.columnMapping.maxColumnId": "99"}
        about |= {"schemaString": json.dumps({"type": "struct", "fields": columns})}
        return {"metaData": about | {"configuration": settings if self._mode != "none" else {}}}

    def add(self, name, table, partition=None, stats=None, **options):
        entry = {
            "path": quote(name),
            "partitionValues": partition or {},
            "size": write(self.root / name, table, **options),
        }
        entry |= {
            "modificationTime": 0,
            "dataChange": True,
            "stats": json.dumps({"numRecords": len(table)} | (stats or {})),
        }
        self._added[name] = entry
        return {"add": entry}

    def remove(self, name):
        entry = self._added[name]
        return {"remove": {key: entry[key] for key in ("path", "dataChange", "deletionVector") if key in entry}}

    def delete(self, name, positions, *, inline=False):
        removal, data, id = self.remove(name), bitmap(positions), uuid.uuid4()
        vector = {
            "storageType": "i",
            "pathOrInlineDv": z85(data),
            "sizeInBytes": len(data),
            "cardinality": len(positions),
        }
        if not inline:
            (self.root / "dv").mkdir(exist_ok=True)
            (self.root / f"dv/deletion_vector_{id}.bin").write_bytes(b"\1" + framed(data))
            vector |= {"storageType": "u", "pathOrInlineDv": f"dv{z85(id.bytes)}", "offset": 1}
        self._added[name] = self._added[name] | {"deletionVector": vector}
        return removal, {"add": self._added[name]}


def field(name, dtype, id):
    return pa.field(name, dtype, metadata={"PARQUET:field_id": str(id)})


def with_ids(columns, ids):
    table = pa.table(columns)
    return table.cast(pa.schema([field(each.name, each.type, id) for each, id in zip(table.schema, ids, strict=True)]))


def _record(name, *fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t, "field-id": id} for n, t, id in fields]}


def _by_id(id, kind):
    pair = _record(f"pair{id}", ("key", "int", id), ("value", kind, id + 1))
    return ["null", {"type": "array", "logicalType": "map", "items": pair}]


_FILE = [("content", "int", 134), ("file_path", "string", 100), ("file_format", "string", 101)]
_FILE += [("record_count", "long", 103), ("file_size_in_bytes", "long", 104)]
_FILE += [("lower_bounds", _by_id(126, "bytes"), 125), ("upper_bounds", _by_id(129, "bytes"), 128)]
_FILE += [("equality_ids", ["null", {"type": "array", "items": "int", "element-id": 136}], 135)]
_FILE += [("referenced_data_file", ["null", "string"], 143), ("content_offset", ["null", "long"], 144)]
_FILE += [("content_size_in_bytes", ["null", "long"], 145)]
_COUNTS = {
    f"{what}_{of}_count": id
    for id, (of, what) in zip(
        (504, 505, 506, 512, 513, 514),
        itertools.product(("files", "rows"), ("added", "existing", "deleted")),
        strict=True,
    )
}
_MANIFEST = [("manifest_path", "string", 500), ("manifest_length", "long", 501), ("partition_spec_id", "int", 502)]
_MANIFEST += [("content", "int", 517), ("sequence_number", "long", 515), ("min_sequence_number", "long", 516)]
_MANIFEST += [
    ("added_snapshot_id", "long", 503),
    *((name, "int" if "files" in name else "long", id) for name, id in _COUNTS.items()),
]


class Iceberg:
    """It claims to lie elsewhere, as a copied table does. Spec 1 is unpartitioned, and spec 0 is by any `day`."""

    LOCATION = "s3://elsewhere/table"

    def __init__(self, root, columns, properties=None):
        self.root, self._schemas, self._snapshots, self._manifests = root, [], [], {}
        day = [
            {"name": "day", "transform": "identity", "source-id": c["id"], "field-id": 1000}
            for c in columns
            if c["name"] == "day"
        ]
        self._about = {
            "format-version": 3,
            "table-uuid": str(uuid.uuid4()),
            "location": self.LOCATION,
            "properties": properties or {},
        }
        self._about["partition-specs"] = [{"spec-id": 0, "fields": day}, {"spec-id": 1, "fields": []}]
        self._versions = itertools.count(1)
        (root / "metadata").mkdir(parents=True)
        self.evolve(columns)

    def evolve(self, columns):
        self._schemas.append({"type": "struct", "schema-id": len(self._schemas), "fields": columns})
        self._publish()

    def _publish(self):
        about = {"schemas": self._schemas, "current-schema-id": len(self._schemas) - 1, "snapshots": self._snapshots}
        about["current-snapshot-id"] = self._snapshots[-1]["snapshot-id"] if self._snapshots else None
        self.metadata_file = self.root / f"metadata/{next(self._versions):05}-{uuid.uuid4()}.metadata.json"
        self.metadata_file.write_text(json.dumps(self._about | about))

    def file(self, name, table, *, day=None, spec=0, content=0, **more):
        size = write(self.root / "data" / name, table, row_group_size=more.pop("row_group_size", None))
        entry = {"content": content, "file_path": f"{self.LOCATION}/data/{name}", "file_format": "PARQUET"}
        return (
            entry
            | {"record_count": len(table), "file_size_in_bytes": size, "partition": {"day": day}, "spec": spec}
            | more
        )

    def positions(self, name, rows, **more):
        """`rows` are (data file, position)."""
        paths, places = [f"{self.LOCATION}/data/{file}" for file, _ in rows], [place for _, place in rows]
        return self.file(
            name, with_ids({"file_path": paths, "pos": places}, [2147483546, 2147483545]), content=1, **more
        )

    def equality(self, name, columns, ids, **more):
        return self.file(name, with_ids(columns, ids), content=2, equality_ids=ids, **more)

    def vector(self, name, target, positions, **more):
        entry, blob = self.positions(name, [(target, 0)], **more), framed(bitmap(positions))
        (self.root / "data" / name).write_bytes(b"PFA1" + blob + b"PFA1")
        span = {"content_offset": 4, "content_size_in_bytes": len(blob)}
        return entry | {"file_format": "PUFFIN", "referenced_data_file": f"{self.LOCATION}/data/{target}"} | span

    def commit(self, *files, remove=()):
        """Each file gets a manifest of its own. Returns the snapshot's id."""
        number = len(self._snapshots) + 1
        for name in remove:
            del self._manifests[name]
        for file in files:
            name = file["file_path"].rpartition("/")[2]
            days = [("day", ["null", {"type": "int", "logicalType": "date"}], 1000)] * len(
                self._about["partition-specs"][file["spec"]]["fields"]
            )
            data_file = _record("file", *_FILE, ("partition", _record("partition", *days), 102))
            schema = _record(
                "entry", ("status", "int", 0), ("sequence_number", ["null", "long"], 3), ("data_file", data_file, 2)
            )
            path = self._avro(f"{name}.avro", schema, [{"status": 1, "data_file": file}])
            self._manifests[name] = {"manifest_path": path, "manifest_length": 1, "partition_spec_id": file["spec"]}
            self._manifests[name] |= {
                "content": min(1, file["content"]),
                "sequence_number": number,
                "min_sequence_number": number,
            }
            self._manifests[name] |= {"added_snapshot_id": number} | dict.fromkeys(_COUNTS, 0)
        listed = self._avro(f"snap-{number}.avro", _record("manifest", *_MANIFEST), self._manifests.values())
        self._snapshots.append(
            {"snapshot-id": 1000 + number, "manifest-list": listed, "schema-id": len(self._schemas) - 1}
        )
        self._publish()
        return 1000 + number

    def _avro(self, name, schema, records):
        with (self.root / "metadata" / name).open("wb") as file:
            fastavro.writer(file, schema, records)
        return f"{self.LOCATION}/metadata/{name}"
