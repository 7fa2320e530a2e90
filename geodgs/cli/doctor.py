"""What `geodgs doctor` says about this computer."""

from dataclasses import asdict
from typing import Any

from geodgs.kernels.devices import diagnose, versions


def examine(check_again: bool, as_json: bool) -> tuple[dict[str, Any], bool]:
    """The facts to print, and whether all is well."""
    found = diagnose(check_again)
    is_ok = found.problem is None
    if as_json:
        return {"ok": is_ok, **asdict(found), "versions": versions()}, is_ok
    verdict = {"self-check": "not needed without a GPU"}
    if found.problem:
        verdict = {"problem": found.problem}
    elif found.unsupported:
        verdict = {"GPU": f"not used: {found.unsupported}"}
    elif found.self_check is not None:
        within = f"within {found.self_check:.0e} of the CPU's"
        verdict = {"self-check": f"passed: images and gradients are {within}"}
    return {"device": found.device_name, **versions(), **verdict}, is_ok
