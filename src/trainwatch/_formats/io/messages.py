"""This module builds protobuf classes for the few fields that we read.

That way, neither TensorBoard's package nor W&B's has to be installed.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any


def message_classes(schema: Mapping[str, str]) -> Any:
    """Returns a namespace with a class for each message of a schema, and `DecodeError`.

    A field is written as `name=number:type`, with `*` after it if it is repeated. An example of a
    schema is `{"Summary": "value=1:Value*", "Value": "tag=1:bytes"}`.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto")
    for name, fields in schema.items():
        declared = file.message_type.add(name=name)
        for text in fields.split():
            field_name, number, kind = text.rstrip("*").replace("=", ":").split(":")
            field = declared.field.add(name=field_name, number=int(number))
            field.label = kinds.LABEL_REPEATED if text.endswith("*") else kinds.LABEL_OPTIONAL
            if kind in schema:
                field.type = kinds.TYPE_MESSAGE
                field.type_name = f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    classes = {n: message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in schema}
    return SimpleNamespace(DecodeError=message.DecodeError, **classes)
