"""DirectML.h as ctypes. It is read here afresh, so the tests share no list of fields with the library."""

import ctypes as c
import os
import re
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

TEXT = re.sub(r"//.*|^#.*", "", Path(os.environ["NNPASS_DIRECTML_HEADER"]).read_text(), flags=re.MULTILINE)


class Field(NamedTuple):
    name: str
    type: str
    is_pointer: bool
    length: str | None


def read_enum(body):
    values, value = {}, -1
    for name, given in re.findall(r"(\w+)(?: = (\w+))?", body):
        value = value + 1 if not given else values[given] if given in values else int(given, 0)
        values[name] = value
    return values


def read_field(line):
    kind, pointer, name = re.search(r"(\w+)(\*?) (\w+)$", line).groups()
    length = re.search(r"_Field_size_(?:opt_)?\((\w+)\)", line)
    return Field(name, kind, bool(pointer), length and length[1])


ENUMS = {name: read_enum(body) for name, body in re.findall(r"enum (\w+)\s*{(.*?)}", TEXT, re.DOTALL)}
FIELDS = {
    name: [read_field(line) for line in body.split(";")[:-1]]
    for name, body in re.findall(r"struct (\w+)\s*{(.*?)}", TEXT, re.DOTALL)
}
PLAIN = {"UINT": c.c_uint32, "INT": c.c_int32, "BOOL": c.c_int32, "FLOAT": c.c_float, "float": c.c_float}
PLAIN |= dict.fromkeys(ENUMS, c.c_uint32)
PLAIN |= dict.fromkeys(["UINT64", "SIZE_T", "DML_SCALAR_UNION"], c.c_uint64)
PLAIN |= dict.fromkeys(["D3D12_CPU_DESCRIPTOR_HANDLE", "D3D12_GPU_DESCRIPTOR_HANDLE"], c.c_uint64)
STRUCTS = {}
for struct_name, struct_fields in FIELDS.items():
    members = [(f.name, c.c_void_p if f.is_pointer else (PLAIN | STRUCTS)[f.type]) for f in struct_fields]
    STRUCTS[struct_name] = type(struct_name, (c.Structure,), {"_fields_": members})

IDS = {"IUnknown": UUID("00000000-0000-0000-c000-000000000046").bytes_le}
METHODS = {"IUnknown": ["QueryInterface", "AddRef", "Release"]}
for guid, interface, base, methods in re.findall(
    r'INTERFACE\("(.*?)"\) (\w+) : (\w+)\s*{(.*?)}', TEXT, re.DOTALL
):
    IDS[interface] = UUID(guid).bytes_le
    METHODS[interface] = METHODS[base] + re.findall(r"IFACEMETHOD_?\((?:\w+, )?(\w+)\)", methods)


def enum_value(enum, value):
    """A name may leave out its start: "LINEAR"."""
    if not isinstance(value, str):
        return value
    return ENUMS[enum][min((name for name in ENUMS[enum] if name.endswith("_" + value)), key=len)]


def array_of(kind, entries):
    array = ((PLAIN | STRUCTS)[kind] * len(entries))(*entries)
    array.kept = entries
    return array


def struct(name, **values):
    """Lengths are filled in from the lists, unless they are given. It keeps alive what it points to."""
    made = STRUCTS[name]()
    made.kept = []
    fields = {field.name: field for field in FIELDS[name]}
    for key, given in sorted(values.items(), key=lambda entry: not fields[entry[0]].is_pointer):
        field = fields[key]
        value = enum_value(field.type, given)
        if isinstance(value, list):
            setattr(made, field.length, len(value))
            value = array_of(field.type, value)
        made.kept.append(value)
        is_addressed = field.is_pointer and isinstance(value, c.Structure | c.Array)
        setattr(made, key, c.addressof(value) if is_addressed else value)
    return made
