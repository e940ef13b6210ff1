"""The Python package and the provider of the build tree. They need tools that only CI must have."""

import os

import pytest

from command_line import PROGRAM


def require_built(*patterns):
    for pattern in patterns:
        if not any(PROGRAM.parents[1].glob(pattern)) and not os.environ.get("CI"):
            pytest.skip(f"{pattern} is not built", allow_module_level=True)


def import_or_skip(module, *files):
    """Gives the package. `files` are those of the build that the module needs."""
    require_built("python/nnpass/_core.*so", *files)
    return __import__(module)
