"""What the two commands share: find the modules asked for, run them, and give a verdict."""

import argparse
import ast
import importlib
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

RESULTS = Path(__file__).parents[1] / "docs" / "results"


def discover(package: ModuleType) -> dict[str, str]:
    """Return the name and first line of each module that defines ``run``, importing none."""
    found = {}
    for path in sorted(Path(package.__path__[0]).glob("[!_]*.py")):
        try:
            tree = ast.parse(path.read_bytes())
        except SyntaxError:  # Running it shows the error, and the other modules still run.
            found[path.stem] = ""
            continue
        if any(isinstance(node, ast.FunctionDef) and node.name == "run" for node in tree.body):
            found[path.stem] = (ast.get_docstring(tree) or "").partition("\n")[0]
    return found


def run_suite(
    package: ModuleType, recorder: Callable[..., Any], command: str, argv: Sequence[str] | None
) -> int:
    """Pass a recorder to ``run`` of each module; its ``finish`` returns what went wrong."""
    available = discover(package)
    parser = _parser(command, available)
    arguments = parser.parse_args(argv)
    if unknown := [name for name in arguments.names if name not in available]:
        parser.error(f"no module named {unknown[0]}; choose from {', '.join(available)}")
    os.environ.setdefault("MPLBACKEND", "agg")
    folder = arguments.output or (
        Path(tempfile.mkdtemp(prefix="elinfer-validation-")) if arguments.quick else RESULTS
    )
    folder.mkdir(parents=True, exist_ok=True)
    problems = []
    for name in arguments.names or available:
        print(f"\n== {name}: {available[name]}", flush=True)
        started = time.perf_counter()
        found = _run_module(f"{package.__name__}.{name}", recorder(name, folder, arguments.quick))
        problems += [f"{name}: {problem}" for problem in found]
        print(f"== {name}: {len(found)} failed, {time.perf_counter() - started:.0f} s", flush=True)
    print(f"\nTables and figures are in {folder}")
    print("\n".join(f"FAILED {problem}" for problem in problems) or "Nothing failed.")
    return 1 if problems else 0


def _run_module(module: str, record: Any) -> list[str]:
    try:
        importlib.import_module(module).run(record)
    except Exception as error:
        traceback.print_exc()
        return [f"stopped by {type(error).__name__}: {error}"]
    return record.finish()


def _parser(command: str, available: dict[str, str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=command,
        epilog="names:\n" + "\n".join(f"  {name:<20}{line}" for name, line in available.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="what to run (default: all)")
    parser.add_argument(
        "--quick", action="store_true", help="run small sizes, and write to a scratch folder"
    )
    parser.add_argument(
        "--output", type=Path, metavar="FOLDER", help="write here (default: docs/results)"
    )
    return parser
