"""How a bake's files are named. The exporter writes them, and `geodgs info` reads them."""

BAKE_FORMAT, BAKE_VERSION = "geodgs-bake", 2
MANIFEST_NAME = "manifest.json"
NUMBER = "####"  # in a name, stands for a frame's index


def file_name(files: str, index: int) -> str:
    return files.replace(NUMBER, f"{index:04d}")
