"""Keyword arguments as the keys and values of docs/reference/options.md."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np


def size_text(size: Any) -> str:
    if not isinstance(size, Sequence) or isinstance(size, str):
        return str(size)
    if len(size) != 2:
        raise TypeError(f"a size is a number or a pair (least, most), not {size!r}")
    return f"{size[0]}..{size[1]}"


def named_size_text(size: Any) -> str:
    """A list is of parts, and a third number in a tuple is the step."""
    if isinstance(size, list) and not all(isinstance(part, int) for part in size):
        return ",".join(map(size_text, size))
    if isinstance(size, tuple) and len(size) == 3:
        return f"{size_text(size[:2])}:{size[2]}"
    return size_text(size)


def text_of(key: str, value: Any) -> str:
    if key == "size":
        return named_size_text(value)
    if key == "constant" and not isinstance(value, str):
        return ",".join(map(repr, np.asarray(value, np.float64).ravel().tolist()))
    if isinstance(value, bool):
        return "on" if value else "off"
    if key == "shape" and not isinstance(value, str):
        return "x".join(map(size_text, value)) or "scalar"
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def values_of(key: str, value: Any) -> Iterator[str]:
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    if isinstance(value, Mapping):
        yield from (f"{name}={text_of(key, part)}" for name, part in value.items())
    elif is_list and (key != "shape" or any(isinstance(part, str) for part in value)):
        yield from (text_of(key, part) for part in value)
    elif value is not None:
        yield text_of(key, value)


def settings_of(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(key.replace("_", "-"), text) for key, value in options.items() for text in values_of(key, value)]
