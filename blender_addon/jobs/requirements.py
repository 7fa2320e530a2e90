"""What the trainer's libraries need from the system, and uv cannot bring. No bpy here."""

import os
import platform
import sys
from pathlib import Path

OLDEST_MACOS = 14  # for the wheels of PyAV and PyTorch
RUNTIME_PAGE = "https://learn.microsoft.com/cpp/windows/latest-supported-vc-redist"


def lacks_cpp_runtime() -> bool:
    """Blender has a copy of its own, so that it runs says nothing."""
    if sys.platform != "win32":
        return False
    return not Path(os.environ["SYSTEMROOT"], "System32", "msvcp140.dll").is_file()


def unmet() -> str | None:
    if lacks_cpp_runtime():
        return "PyTorch needs the Microsoft Visual C++ Redistributable (x64): install it first"
    if (macos := platform.mac_ver()[0]) and int(macos.partition(".")[0]) < OLDEST_MACOS:
        return f"The trainer needs macOS {OLDEST_MACOS} or newer, and this is {macos}"
    return None
