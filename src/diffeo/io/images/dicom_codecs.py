"""A plugin for pydicom, which by itself decodes neither lossless nor 12-bit JPEG, nor JPEG-LS."""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

_CODECS = {
    **dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls"),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL), "jpeg2k"),
    uid.HTJ2K: "jpeg2k",
}


def plugin_for(syntax: str) -> str:
    """What to pass to pydicom as `decoding_plugin`."""
    return "diffeo" if syntax in _CODECS else ""


def is_available(syntax: str) -> bool:
    return syntax in _CODECS


def decode(stream: bytes, runner: Any) -> bytes:
    """One frame's samples as they were stored. pydicom mends their sign and converts their colours."""
    codec = _CODECS[runner.transfer_syntax]
    unconverted = {"colorspace": "RGB", "outcolorspace": "RGB"}
    options = unconverted if codec == "jpeg" and runner.samples_per_pixel == 3 else {}
    values = getattr(imagecodecs, f"{codec}_decode")(stream, **options)
    runner.set_option("planar_configuration", 0)
    return values.astype(f"<u{runner.bits_allocated // 8}").tobytes()


for _syntax in _CODECS:
    get_decoder(_syntax).add_plugin("diffeo", (__name__, "decode"))
