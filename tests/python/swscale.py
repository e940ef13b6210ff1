"""FFmpeg's converter of colours and sizes, from the system's libswscale."""

import ctypes as c
import ctypes.util
import functools
import os

import pytest

BILINEAR, FULL_CHROMA_OUT, FULL_CHROMA_IN, ACCURATE, BIT_EXACT = 2, 0x2000, 0x4000, 0x40000, 0x80000
MATRICES = {"bt601": 5, "bt709": 1, "bt2020": 9}
# Across and down, in 256ths of a pixel.
SITINGS = {"left": (0, 128), "center": (128, 128), "top-left": (0, 0)}


@functools.cache
def library():
    name = ctypes.util.find_library("swscale")
    if name is None:
        assert not os.environ.get("CI"), "CI needs libswscale"
        pytest.skip("there is no libswscale")
    loaded = c.CDLL(name)
    loaded.sws_alloc_context.restype = loaded.sws_getCoefficients.restype = c.c_void_p
    return loaded


def convert(source, source_format, target, target_format, matrix="bt709", full=False, chroma="left"):
    """From one list of planes into another. Each plane is an array of rows."""
    sws = library()
    context = c.c_void_p(sws.sws_alloc_context())
    settings = {
        "sws_flags": BILINEAR | FULL_CHROMA_OUT | FULL_CHROMA_IN | ACCURATE | BIT_EXACT,
        "sws_dither": 0,
    }
    for side, planes, name in (("src", source, source_format), ("dst", target, target_format)):
        settings |= {f"{side}h": planes[0].shape[0], f"{side}w": planes[0].shape[1]}
        settings |= {f"{side}_format": sws.av_get_pix_fmt(name.encode()), f"{side}_range": full}
        if len(planes) == 2:
            settings |= dict(zip((f"{side}_h_chr_pos", f"{side}_v_chr_pos"), SITINGS[chroma], strict=True))
    for key, value in settings.items():
        assert sws.av_opt_set_int(context, key.encode(), c.c_int64(value), 0) == 0, key
    assert sws.sws_init_context(context, None, None) >= 0
    table = c.c_void_p(sws.sws_getCoefficients(MATRICES[matrix]))
    assert sws.sws_setColorspaceDetails(context, table, int(full), table, int(full), 0, 1 << 16, 1 << 16) >= 0

    def rows(planes):
        starts = (c.c_void_p * 4)(*(plane.ctypes.data for plane in planes))
        return starts, (c.c_int * 4)(*(plane.strides[0] for plane in planes))

    assert sws.sws_scale(context, *rows(source), 0, len(source[0]), *rows(target)) == len(target[0])
    sws.sws_freeContext(context)
    return target
