"""A Windows user's files under Wine, laid out as the extension and Set Up Trainer leave them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path, PureWindowsPath

from uv import find_uv_bin

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
USER = "Łukasz"
HOME = PureWindowsPath("C:/users", USER)
EXTENSIONS = HOME / "AppData/Roaming/Blender Foundation/Blender/5.3/extensions"
PATHS_LOG = PureWindowsPath("C:/paths.log")

# Wine 8 lacks this library, which everything written in Rust loads.
BCRYPTPRIMITIVES = """
unsigned char SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void *buffer, unsigned long long size) {
    return SystemFunction036(buffer, size);
}
"""
# Wine takes paths of any length, so Python notes the long ones.
SITECUSTOMIZE = f"""
import _winapi, os, sys

del _winapi.CopyFile2  # which Wine 8 lacks, and shutil can do without

def note(event, arguments):
    if event in ("open", "os.rename", "os.mkdir"):
        for path in arguments[:2]:
            if isinstance(path, (str, os.PathLike)) and len(str(path)) > 100:
                with open({str(PATHS_LOG)!r}, "a", encoding="utf-8") as log:
                    print(path, file=log)

sys.addaudithook(note)
"""


class Wine:
    def __init__(self, prefix):
        self.prefix = prefix
        ours = "TRITON", "NUMBA_CACHE", "XDG_", "DISPLAY", "PYTHON"
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith(ours)} | {
            "WINEPREFIX": str(prefix),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=;ucrtbase=n,b",
            "USER": USER,
            "HOME": str(prefix),  # or Wine links the user's folders to the real ones
            "LC_ALL": "C.UTF-8",
            "KMP_AFFINITY": "disabled",  # Intel's OpenMP misreads Wine's list of processors
            # Under Wine on an AMD EPYC, NumPy's Haswell kernel crashes in a plain matrix product.
            "OPENBLAS_CORETYPE": "Sandybridge",
            "HF_HUB_OFFLINE": "1",
        }

    def host(self, path):
        return self.prefix.joinpath("drive_c", *PureWindowsPath(path).parts[1:])

    def run(self, *command):
        # Python's streams must be pipes. Wine's services would inherit those, so they start first.
        result = subprocess.run(
            ["wine", *map(str, command)],
            env=self.variables,
            input="",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=1800,  # only for a hang: a busy machine takes five times as long as an idle one
        )
        assert result.returncode == 0, (result.stdout + result.stderr)[-6000:]
        return result.stdout

    def start(self):
        log = self.prefix / "start.log"
        for command in "wineserver -p", "wine winecfg -v win10":  # which first fills the prefix
            with log.open("a") as file:
                streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
                code = subprocess.call(command.split(), env=self.variables, **streams)
            assert code == 0, log.read_text()

    def stop(self):
        subprocess.run(["wineserver", "-k"], env=self.variables)  # only this prefix's

    def call(self, function, *arguments):
        """Runs a function of in_wine.py, under the Python that stands in for Blender's."""
        program = "C:/Blender/python.exe", "-X", "utf8", HERE / "in_wine.py"
        return json.loads(self.run(*program, EXTENSIONS, function, *arguments))

    def install_extension(self, python):
        shutil.copytree(python, self.host("C:/Blender"), symlinks=True)
        self.host("C:/Blender/DLLs/_wmi.pyd").unlink()  # which hangs under Wine
        self.host("C:/Blender/Lib/sitecustomize.py").write_text(SITECUSTOMIZE)
        build = [sys.executable, REPOSITORY / "blender_addon" / "build.py", "--platform=bare"]
        archive = subprocess.check_output([*build, "-o", self.prefix], text=True).strip()
        shutil.unpack_archive(archive, self.host(EXTENSIONS / "user_default/geodgs"))

    def install_trainer(self):
        """With Linux's uv, which has the wheels in its cache."""
        folder = PureWindowsPath(self.call("make_trainer_folder"))
        environment = folder / "environment"
        shutil.copytree(
            self.host("C:/Blender"), self.host(folder / "python"), copy_function=os.link
        )
        self.run(folder / "python/python.exe", "-m", "venv", "--without-pip", environment)
        self.site = environment / "Lib/site-packages"
        install = find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable
        options = "--python-platform=x86_64-pc-windows-msvc", "--constraints=constraints.txt"
        wheels = "--only-binary=:all:", "--no-binary=geodgs", "--reinstall-package=geodgs"
        target = "--target", self.host(self.site), ".[gpu]"
        subprocess.run([*install, *options, *wheels, *target], cwd=REPOSITORY, check=True)
        self.host("C:/random.c").write_text(BCRYPTPRIMITIVES)
        library = "-shared", "-o", "C:/windows/system32/bcryptprimitives.dll", "-ladvapi32"
        self.run(self.site / "triton/runtime/tcc/tcc.exe", "C:/random.c", *library)
        self.python = environment / "Scripts/python.exe"
