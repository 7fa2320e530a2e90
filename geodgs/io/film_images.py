"""OpenEXR and DPX, the frames that compositors exchange, as formats that Pillow can open."""

import struct
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from geodgs.io import colour
from geodgs.limits import require_within

# By the start of an EXR's `colorInteropID`.
_NAMED_PRIMARIES = {
    "lin_ap0": colour.ACES_AP0,
    "lin_ap1": colour.ACES_AP1,
    "lin_p3d65": colour.DISPLAY_P3,
    "lin_rec2020": colour.BT2020,
}
_PICTURE_LAYERS = ("", "composite.combined", "combined", "rgba", "rgb", "beauty", "image")
_DPX_SIZE_OFFSET = 772


class _DecodedWhole(ImageFile.ImageFile):
    """An image that another library decodes, once its pixels are asked for."""

    def _decode(self) -> np.ndarray:
        """(height, width, 4) uint8: sRGB with straight alpha."""
        raise NotImplementedError

    def load(self) -> Any:
        if self._im is None and self.fp:
            self.fp.seek(0)
            self.im = Image.fromarray(self._decode()).resize(self.size).im
        return Image.Image.load(self)


def _window_size(window: tuple[np.ndarray, np.ndarray]) -> tuple[int, int]:
    width, height = window[1].astype(np.int64) - window[0] + 1
    return int(width), int(height)


def _picture_channels(names: list[str]) -> list[str]:
    """Red, green, blue and alpha, which may be absent, of the layer that holds the picture."""

    def rank(layer: str) -> int:
        own = layer.casefold().removesuffix(".")
        spellings = own, own.rpartition(".")[2]
        return next((i for i, name in enumerate(_PICTURE_LAYERS) if name in spellings), 99)

    layers = [n[:-1] for n in names if n[-1] == "R" and {f"{n[:-1]}G", f"{n[:-1]}B"} <= {*names}]
    greys = [name for name in names if name != "A"] or names
    if layers and (len(layers) == 1 or min(map(rank, layers)) < len(_PICTURE_LAYERS)):
        return [min(layers, key=rank) + channel for channel in "RGBA"]
    if len(greys) == 1:
        return [*greys * 3, "A"]
    raise ValueError(f"no layer of it is plainly the picture: it has {', '.join(names[:8])}")


class _Exr(_DecodedWhole):
    """Linear light, shown as Blender's Standard view shows it: white is 1."""

    format = "EXR"

    def _parts(self, header_only: bool) -> list[Any]:
        import OpenEXR

        parts = OpenEXR.File(self.fp, separate_channels=True, header_only=header_only).parts
        if not parts:
            raise ValueError("it is truncated or damaged")
        return list(parts)

    def _open(self) -> None:
        parts = self._parts(header_only=True)
        for part in parts:
            width, height = _window_size(part.header["dataWindow"])
            require_within(width * height, "pixels", self.filename)
        width, height = _window_size(parts[0].header["displayWindow"])
        self._size = round(width * parts[0].header["pixelAspectRatio"]), height
        self._mode = "RGBA"

    def _decode(self) -> np.ndarray:
        parts = self._parts(header_only=False)
        owners = {name: part for part in reversed(parts) for name in part.channels}
        *names, alpha_name = _picture_channels(sorted(owners))
        part = owners[names[0]]
        header = parts[0].header | part.header

        def plane(name: str) -> np.ndarray:
            return np.nan_to_num(part.channels[name].pixels.astype(np.float32), posinf=1, neginf=0)

        light = np.dstack([plane(name) for name in names])
        has_alpha = alpha_name in part.channels
        alpha = plane(alpha_name).clip(0, 1) if has_alpha else np.ones_like(light[..., 0])
        light /= np.where(alpha > 1e-4, alpha, 1)[..., None]  # the file's is premultiplied
        named = _NAMED_PRIMARIES.get(header.get("colorInteropID", "").rpartition("_")[0])
        primaries = named or tuple(header.get("chromaticities", colour.BT709))
        rgb = colour.srgb_pixels(colour.to_bt709(light, primaries))
        # The stored pixels may be fewer than the frame's, or more.
        frame = Image.new(
            "RGBA", _window_size(header["displayWindow"]), 0 if has_alpha else "black"
        )
        corner = header["dataWindow"][0] - header["displayWindow"][0]
        stored = np.dstack([rgb, (255 * alpha).round().astype(np.uint8)])
        frame.paste(Image.fromarray(stored), tuple(corner.tolist()))
        return np.asarray(frame)


class _Dpx(_DecodedWhole):
    """Code values are taken as they are: writers fill in the transfer field with anything."""

    format = "DPX"

    def _open(self) -> None:
        assert self.fp
        header = self.fp.read(_DPX_SIZE_OFFSET + 8)
        order = ">" if header.startswith(b"SDPX") else "<"
        self._size, self._mode = struct.unpack_from(f"{order}II", header, _DPX_SIZE_OFFSET), "RGBA"

    def _decode(self) -> np.ndarray:
        import av

        assert self.fp
        try:
            [frame] = av.CodecContext.create("dpx", "r").decode(av.Packet(self.fp.read()))
        except av.FFmpegError as error:
            raise ValueError(error.strerror) from error
        return (frame.to_ndarray(format="rgba64le") / np.float32(257)).round().astype(np.uint8)


def register() -> None:
    Image.register_open(_Exr.format, _Exr, lambda start: start.startswith(b"v/1\x01"))
    Image.register_open(_Dpx.format, _Dpx, lambda start: start.startswith((b"SDPX", b"XPDS")))
