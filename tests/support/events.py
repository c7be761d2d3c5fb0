"""Event records one by one, made with tensorboardX's own messages and checksums."""

import struct

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from support.runs import NOW, write


def framed(payload):
    length = struct.pack("<Q", len(payload))
    checksums = [struct.pack("<I", masked_crc32c(part)) for part in (length, payload)]
    return length + checksums[0] + payload + checksums[1]


def record(step, time=None, **value):
    summary = Summary(value=[Summary.Value(**value)])
    event = Event(wall_time=time or NOW + step % 1000, step=step, summary=summary)
    return framed(event.SerializeToString())


def scalars(rows, start=NOW, seconds=1.0):
    """Yields a record for each (tag, step, value), one after another in time."""
    for index, (tag, step, value) in enumerate(rows):
        yield record(step, start + seconds * index, tag=tag, simple_value=value)


def write_timed(folder, rows, pid):
    """Writes a file with a record for each (tag, step, value, time)."""
    data = b"".join(record(step, time, tag=tag, simple_value=v) for tag, step, v, time in rows)
    name = f"events.out.tfevents.{int(rows[0][3])}.node.{pid}.0"
    return write(folder / name, data, at=rows[-1][3])


def write_scalars(folder, rows, start=NOW, seconds=1.0, pid=7):
    name = f"events.out.tfevents.{int(start)}.node.{pid}.0"
    return write(folder / name, b"".join(scalars(rows, start, seconds)), at=start)
