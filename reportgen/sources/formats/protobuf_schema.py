"""Builds protobuf's classes from a list of fields, so that no tracker has to be installed to read its files."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Descriptor = descriptor_pb2.FieldDescriptorProto


class ProtoField(NamedTuple):
    """One field of a message. The parser passes over the fields that are not listed."""

    name: str
    number: int
    type: Any
    """One of protobuf's scalar types, or the name of another message."""
    is_repeated: bool = False


def message_class(name: str, messages: Mapping[str, Sequence[ProtoField]]) -> Any:
    """Return the class that parses one of these messages."""
    file = descriptor_pb2.FileDescriptorProto(name=f"reportgen_{name}.proto")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for field in fields:
            descriptor = message.field.add(name=field.name, number=field.number)
            if field.is_repeated:
                descriptor.label = Descriptor.LABEL_REPEATED
            else:
                descriptor.label = Descriptor.LABEL_OPTIONAL
            if isinstance(field.type, str):
                descriptor.type = Descriptor.TYPE_MESSAGE
                descriptor.type_name = f".{field.type}"
            else:
                descriptor.type = field.type

    pool = descriptor_pool.DescriptorPool()  # Its own, so that it cannot clash with the tracker's.
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
