"""RecordIO frames around protobuf records."""

import io
import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from nearkin.sagemaker.tensors import dense, in_blocks
from nearkin.server.vectors import Vectors

RECORDIO = "application/x-recordio-protobuf"
MAGIC = struct.pack("<I", 0xCED7230A)

_HEADER = struct.Struct("<4sI")
_LONGEST_RECORD = 1 << 29  # the format keeps the length's top three bits for other uses
_KEY = "values"


def _record_class() -> Any:
    """The fields that k-NN uses. They have a pool of their own, so the SDK's Record can be loaded too."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="record.proto", syntax="proto2")
    many, one = {"label": field.LABEL_REPEATED}, {"label": field.LABEL_OPTIONAL}
    value = file.message_type.add(name="Value", oneof_decl=[{"name": "tensor"}])
    kinds = (
        ("Float32", 2, field.TYPE_FLOAT),
        ("Float64", 3, field.TYPE_DOUBLE),
        ("Int32", 7, field.TYPE_INT32),
    )
    for name, number, kind in kinds:
        tensor = file.message_type.add(name=name)
        parts = ("values", kind), ("keys", field.TYPE_UINT64), ("shape", field.TYPE_UINT64)
        for position, (part, part_kind) in enumerate(parts, 1):
            tensor.field.add(name=part, number=position, type=part_kind, options={"packed": True}, **many)
        value.field.add(name=name.lower(), number=number, type_name=name, oneof_index=0, **one)
    record = file.message_type.add(name="Record")
    for number, name in enumerate(("features", "label"), 1):
        entry = record.nested_type.add(name=f"{name.title()}Entry", options={"map_entry": True})
        entry.field.add(name="key", number=1, type=field.TYPE_STRING, **one)
        entry.field.add(name="value", number=2, type_name="Value", **one)
        record.field.add(name=name, number=number, type_name=entry.name, **many)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Record"))


Record = _record_class()


def framed(payload: bytes) -> bytes:
    return _HEADER.pack(MAGIC, len(payload)) + payload + bytes(-len(payload) % 4)


def payloads(stream: io.BufferedIOBase) -> Iterator[bytes]:
    for number in count():
        if not (header := stream.read(_HEADER.size)):
            return
        if not MAGIC.startswith(header[:4]):
            raise ValueError(f"record {number} does not start as RecordIO does. Is the content type right?")
        if len(header) < _HEADER.size:
            raise ValueError(f"record {number} is cut short.")
        _, length = _HEADER.unpack(header)
        if length >= _LONGEST_RECORD:
            raise ValueError(f"record {number} claims to be {length:,} bytes long, which no record is.")
        padded = length + -length % 4
        if len(payload := stream.read(padded)) < padded:
            raise ValueError(f"record {number} is cut short.")
        yield payload[:length]


def record_blocks(stream: io.BufferedIOBase, width: int, rows: int, labelled: bool) -> Iterator[Vectors]:
    """Blocks of up to `rows` rows. If they are `labelled`, the label is the first column, as in CSV."""
    first = 0
    for block in in_blocks(_rows(stream, width, labelled), rows):
        if len(bad := np.flatnonzero(~np.isfinite(block).all(axis=1))):
            raise ValueError(f"record {first + bad[0]} holds NaN or infinity.")
        yield block
        first += len(block)


def _rows(stream: io.BufferedIOBase, width: int, labelled: bool) -> Iterator[NDArray[Any]]:
    for number, payload in enumerate(payloads(stream)):
        name = f"record {number}"
        try:
            record = Record.FromString(payload)
        except DecodeError:
            raise ValueError(f"{name} is not a protobuf Record.") from None
        features = _tensor(record.features, name, "features")
        row = dense(np.asarray(features.values), features.keys, features.shape, width, name)
        if labelled:
            if len(label := _tensor(record.label, name, "label").values) != 1:
                raise ValueError(f"{name} has {len(label)} labels, and needs one.")
            row = np.concatenate([label[:], row])
        yield row


def _tensor(values: Any, name: str, part: str) -> Any:
    value = values[_KEY]
    if (kind := value.WhichOneof("tensor")) is None:
        raise ValueError(f"{name} has no tensor of numbers under the key {_KEY!r} of its {part}.")
    return getattr(value, kind)


def labelled_record(label: Mapping[str, Sequence[float]]) -> bytes:
    """A framed record with a float32 tensor under each key of its label."""
    record = Record()
    for key, values in label.items():
        record.label[key].float32.values.extend(values)
    return framed(record.SerializeToString())
