"""The other end of directml_runner.cpp."""

import ctypes as c
import subprocess

import numpy as np

from descriptions import UNTOUCHED
from header import FIELDS


def flattened(root):
    """A struct and all that it points to, with offsets for pointers, and where those are."""
    image, pointers = bytearray(), []

    def place(value):
        start = len(image)
        image.extend(bytes(value) + bytes(-c.sizeof(value) % 8))
        follow(value, start)
        return start

    def follow(value, start):
        if isinstance(value, c.Array):
            for i, entry in enumerate(value.kept):
                follow(entry, start + i * c.sizeof(value._type_))
        elif isinstance(value, c.Structure) and hasattr(value, "kept"):
            targets = {c.addressof(x): x for x in value.kept if isinstance(x, c.Structure | c.Array)}
            for field in FIELDS[type(value).__name__]:
                if field.is_pointer and getattr(value, field.name):
                    at = start + getattr(type(value), field.name).offset
                    offset = place(targets[getattr(value, field.name)])
                    image[at : at + 8] = offset.to_bytes(8, "little")
                    pointers.append(at)

    place(root)
    return bytes(image), np.uint64(pointers).tobytes()


class Runner:
    """A DirectML.dll in a Windows process, which is started again if it ends."""

    def __init__(self, program, library):
        self.command, self.process = ["wine", program, library], None

    def receive(self):
        length = self.process.stdout.read(8)
        if len(length) < 8:
            raise EOFError
        return np.frombuffer(self.process.stdout.read(int.from_bytes(length, "little")), np.uint8)

    def run(self, op):
        """The outputs' buffers, or else a word for what went wrong."""
        self.process = self.process or subprocess.Popen(
            self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        messages = [*flattened(op.desc()), np.uint64([len(op.inputs), len(op.outputs)]).tobytes()]
        messages += [x.content().tobytes() if x else b"" for x in op.inputs + op.outputs]
        # What an output holds is kept from the library, unless that is a cache to append to.
        if "PastSequenceLengths" not in op.values:
            messages[-len(op.outputs) :] = [bytes([UNTOUCHED]) * len(y) for y in messages[-len(op.outputs) :]]
        try:
            self.process.stdin.write(b"".join(len(m).to_bytes(8, "little") + m for m in messages))
            self.process.stdin.flush()
            result = int(self.receive().view(np.uint32)[0])
            if result:
                return "refused" if result == 0x80070057 else f"failed with {result:#x}"
            return [self.receive() for _ in op.outputs]
        except (EOFError, BrokenPipeError):
            self.process.wait()
            self.process = None
            return "crashed"
