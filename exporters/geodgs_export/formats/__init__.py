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
    blender_up: Up | None = "+Z"  # what Blender's importer takes for up; None if it has no importer

    def new_writer(self, contents: "Contents") -> "Writer":
        writer: Writer = resolve_name(f"geodgs_export.{self.writer}")(contents)
        return writer


FORMATS = {
    "ply": Format("formats.ply:PlyWriter", "ply", "is read by the most programs"),
    "usd": Format("formats.usd:UsdWriter", "usdc", "plays fastest in Blender", layering="split"),
    "spz": Format("formats.spz:SpzWriter", "spz", "is the smallest", blender_up="+Y"),
    "web": Format(
        "web.writer:WebWriter", "html", "is one page that plays in a browser", "split", None
    ),
}
DEFAULT_FORMAT = "ply"
