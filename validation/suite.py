"""What the two commands share: find the modules asked for, run them, and give a verdict."""

import argparse
import ast
import importlib
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from validation.pages import RESULTS


class Form(NamedTuple):
    """A way to run the modules: their function `entry` is passed a `recorder`."""

    help: str
    recorder: Callable[..., Any]
    entry: str = "run"


def discover(package: ModuleType, entry: str = "run") -> dict[str, str]:
    """Return the name and first line of each module that defines `entry`, importing none."""
    found = {}
    for path in sorted(Path(package.__path__[0]).glob("[!_]*.py")):
        try:
            tree = ast.parse(path.read_bytes())
        except SyntaxError:  # Running it shows the error, and the other modules still run.
            found[path.stem] = ""
            continue
        if any(isinstance(node, ast.FunctionDef) and node.name == entry for node in tree.body):
            found[path.stem] = (ast.get_docstring(tree) or "").partition("\n")[0]
    return found


def run_suite(
    package: ModuleType,
    recorder: Callable[..., Any],
    command: str,
    argv: Sequence[str] | None,
    small_forms: Mapping[str, Form] | None = None,
) -> int:
    """Pass a recorder to ``run`` of each module; its ``finish`` returns what went wrong.

    Each small form is an option of the command, and writes to a scratch folder.
    """
    small_forms = small_forms or {"quick": Form("run small sizes", recorder)}
    parser = _parser(command, discover(package), small_forms)
    arguments = parser.parse_args(argv)
    is_small, form = arguments.form is not None, arguments.form or Form("", recorder)
    available = discover(package, form.entry)
    if unknown := [name for name in arguments.names if name not in available]:
        parser.error(f"cannot run {unknown[0]} in this form; choose from {', '.join(available)}")
    os.environ.setdefault("MPLBACKEND", "agg")
    folder = arguments.output or (
        Path(tempfile.mkdtemp(prefix="elinfer-validation-")) if is_small else RESULTS
    )
    folder.mkdir(parents=True, exist_ok=True)
    problems = []
    for name in arguments.names or available:
        print(f"\n== {name}: {available[name]}", flush=True)
        started = time.perf_counter()
        record = form.recorder(name, folder, is_small)
        record.most_samples = arguments.samples
        found = _run_module(f"{package.__name__}.{name}", form.entry, record)
        problems += [f"{name}: {problem}" for problem in found]
        print(f"== {name}: {len(found)} failed, {time.perf_counter() - started:.0f} s", flush=True)
    print(f"\nTables and figures are in {folder.parent if folder == RESULTS else folder}")
    print("\n".join(f"FAILED {problem}" for problem in problems) or "Nothing failed.")
    return 1 if problems else 0


def _run_module(module: str, entry: str, record: Any) -> list[str]:
    try:
        getattr(importlib.import_module(module), entry)(record)
    except Exception as error:
        traceback.print_exc()
        return [f"stopped by {type(error).__name__}: {error}"]
    return record.finish()


def _parser(
    command: str, available: dict[str, str], small_forms: Mapping[str, Form]
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=command,
        epilog="names:\n" + "\n".join(f"  {name:<20}{line}" for name, line in available.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="what to run (default: all)")
    options = parser.add_mutually_exclusive_group()
    for name, form in small_forms.items():
        options.add_argument(
            f"--{name}", dest="form", action="store_const", const=form, help=form.help
        )
    parser.add_argument("--samples", type=int, metavar="N", help="draw at most N samples a design")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FOLDER",
        help="write here (default: the manual, or scratch)",
    )
    return parser
