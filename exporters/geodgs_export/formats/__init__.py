"""The file formats of a bake. A new one is a module here with a `Writer`, and a line in FORMATS."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from geodgs_export.formats.writer import Contents, Writer

Layering = Literal["merged", "split", "subject", "none"]
Up = Literal["+Z", "+Y", "-Y"]


class Format(NamedTuple):
    writer: str  # module:class, imported on use so that `--help` does not wait for torch
    suffix: str
    merit: str  # for `--help`
    layering: Layering = "merged"  # its default
    blender_up: Up = "+Z"  # what Blender's importer takes for up

    def new_writer(self, contents: "Contents") -> "Writer":
        writer: Writer = resolve_name(f"{__name__}.{self.writer}")(contents)
        return writer


FORMATS = {
    "ply": Format("ply:PlyWriter", "ply", "is read by the most programs"),
    "usd": Format("usd:UsdWriter", "usdc", "plays fastest in Blender", layering="split"),
    "spz": Format("spz:SpzWriter", "spz", "is the smallest", blender_up="+Y"),
}
DEFAULT_FORMAT = "ply"
