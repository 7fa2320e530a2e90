"""Niantic's SPZ, version 3: quantised attributes, one after another, in one gzip stream."""

import math
import struct
import zlib

import numpy as np
from torch import Tensor

from geodgs.errors import GeodgsError
from geodgs.geometry.splats import Splats
from geodgs_export.folder import Chunks
from geodgs_export.formats.writer import Contents, SequenceWriter, require_finite

_GZIP_HEADER = bytes([0x1F, 0x8B, 8, 0, 0, 0, 0, 0, 0, 255])  # deflate, with no name and no date
_POSITION_LIMIT = 2**23 - 1
_USUAL_FRACTION_BITS, _MOST_FRACTION_BITS = 12, 23
_STEPS_PER_SIGMA = 64
_LOG_SCALES = -10, 255 / 16 - 10
_HIDDEN = math.log(100)  # so much under the median, a splat has shrunk away until it is needed
_BYTES_WITHOUT_HARMONICS = 20
_UNFIT = "SPZ cannot hold a scene that is {}: use --format ply or usd"


def _bytes(values: Tensor) -> bytes:
    """Rounded and clamped to 0..255, with the first axis varying fastest."""
    return values.round().clamp(0, 255).byte().T.contiguous().cpu().numpy().tobytes()


def _positions(position: Tensor, bits: int) -> bytes:
    fixed = (position * 2**bits).round().int().T.contiguous().cpu().numpy()
    return fixed.astype("<i4").view(np.uint8).reshape(-1, 4)[:, :3].tobytes()


def _rotations(wxyz: Tensor) -> bytes:
    """Two bits name the largest of x, y, z and w; the others get a sign and nine bits each."""
    xyzw = wxyz.roll(-1, 0).cpu().numpy()
    largest = np.abs(xyzw).argmax(0)
    is_negative = (xyzw < 0) ^ (np.take_along_axis(xyzw, largest[None], 0) < 0)
    sizes = np.rint(np.abs(xyzw) * (511 * math.sqrt(2))).clip(max=511)
    packed = largest
    for i, field in enumerate(sizes.astype(np.int64) + 512 * is_negative):
        packed = np.where(largest == i, packed, packed << 10 | field)
    return packed.astype("<u4").tobytes()


class _Piece:
    """Data, deflated so that it can follow any other piece in a stream."""

    def __init__(self, data: bytes, level: int, is_last: bool = False) -> None:
        packer = zlib.compressobj(level, wbits=-zlib.MAX_WBITS)
        end = zlib.Z_FINISH if is_last else zlib.Z_SYNC_FLUSH
        self.data, self.deflated = data, packer.compress(data) + packer.flush(end)


def _colours(splats: Splats, level: int) -> _Piece:
    opacity, dc = splats.opacity_logit, splats.sh_dc
    require_finite(opacity_logit=opacity, sh_dc=dc)
    return _Piece(_bytes(255 * opacity.sigmoid()) + _bytes(255 * (0.15 * dc + 0.5)), level)


def _typical_log_scale(splats: Splats) -> float | None:
    """Of the splats that can be seen, if any, which must be within the format's range."""
    widths = splats.log_scale.amax(0)[splats.opacity_logit[0].sigmoid() > 0.5 / 255]
    if not len(widths):
        return None
    widths = widths[widths > widths.median() - _HIDDEN]
    low, typical, high = np.quantile(widths.cpu().numpy(), [0.05, 0.5, 0.95])
    if low < _LOG_SCALES[0] or high > _LOG_SCALES[1]:
        raise GeodgsError(_UNFIT.format("this small" if low < _LOG_SCALES[0] else "this large"))
    return float(typical)


class SpzEncoder:
    def __init__(self, splats: Splats, antialiased: bool, has_lifespans: bool) -> None:
        rest = splats.sh_rest
        require_finite(sh_rest=rest, log_scale=splats.log_scale)
        self._count, self._degree, self._flags = len(splats), splats.sh_degree, int(antialiased)
        self.file_size = round(1.01 * len(splats) * (_BYTES_WITHOUT_HARMONICS + len(rest))) + 100
        self._colours = None if has_lifespans else _colours(splats, 6)
        self._typical = _typical_log_scale(splats)
        self._fraction_bits(splats.position)
        by_term = rest.reshape(3, len(rest) // 3, len(splats)).transpose(0, 1).flatten(0, 1)
        self._harmonics = _Piece(_bytes(128 * by_term + 128), 4, is_last=True)

    def _fraction_bits(self, position: Tensor) -> int:
        """Enough to place a typical splat well, if the farthest one leaves room."""
        require_finite(position=position)
        fitting = math.floor(math.log2(_POSITION_LIMIT / max(float(position.abs().max()), 0.5)))
        if self._typical is None:  # nothing showed in the middle frame
            return min(max(fitting, 0), _MOST_FRACTION_BITS)
        for_one_sigma = math.ceil(-self._typical / math.log(2))
        if fitting < max(for_one_sigma + 1, 0):
            raise GeodgsError(_UNFIT.format("this far from its origin"))
        wanted = max(for_one_sigma + _STEPS_PER_SIGMA.bit_length() - 1, _USUAL_FRACTION_BITS)
        return min(wanted, fitting, _MOST_FRACTION_BITS)

    def encode(self, splats: Splats) -> Chunks:
        rotation, bits = splats.quat_wxyz, self._fraction_bits(splats.position)
        require_finite(log_scale=splats.log_scale, rotation=rotation)
        header = struct.pack("<4sIIBBBx", b"NGSP", 3, self._count, self._degree, bits, self._flags)
        pieces = [
            _Piece(header + _positions(splats.position, bits), 1),
            self._colours or _colours(splats, 1),
            _Piece(_bytes(16 * (splats.log_scale - _LOG_SCALES[0])), 1),
            _Piece(_rotations(rotation), 0),  # these do not shrink
            self._harmonics,
        ]
        checksum = 0
        for piece in pieces:
            checksum = zlib.crc32(piece.data, checksum)
        size = sum(len(piece.data) for piece in pieces) % 2**32
        return [_GZIP_HEADER, *(p.deflated for p in pieces), struct.pack("<II", checksum, size)]


class SpzWriter(SequenceWriter):
    def __init__(self, contents: Contents) -> None:
        antialiased = contents.look.screen_filter.compensated
        super().__init__(
            contents,
            "spz",
            lambda part, splats: SpzEncoder(splats, antialiased, part.has_lifespans),
        )
