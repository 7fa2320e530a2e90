"""Entry point of the child process: call `module.function` with JSON arguments from stdin."""

import importlib
import json
import sys
from pathlib import Path

module, function = sys.argv[1].split(".")
result = getattr(importlib.import_module(module), function)(**json.load(sys.stdin))
Path(sys.argv[2]).write_text(json.dumps(result), "utf-8")
