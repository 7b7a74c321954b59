"""Execute the notebooks, and write their figures and an HTML report to figures/<profile>/."""

import argparse
import os
import sys
import time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="a notebook's name or number (default: all)"
    )
    parser.add_argument(
        "--profile", help="a shipped profile or a TOML file (default: $TOOLDECODE_PROFILE, or cpu)"
    )
    parser.add_argument(
        "--in-place", action="store_true", help="also save the outputs into the notebooks"
    )


def run(args: argparse.Namespace) -> int:
    import nbformat
    from nbclient.exceptions import CellExecutionError, DeadKernelError

    from tooldecode.cli.notebooks.execute import execute, find_notebooks, read_notebook
    from tooldecode.cli.notebooks.report import EXECUTED, write_report
    from tooldecode.lab import Lab
    from tooldecode.runs.profiles import DEFAULT_PROFILE, profile_path

    chosen = args.profile or os.environ.get("TOOLDECODE_PROFILE") or DEFAULT_PROFILE
    profile = str(profile_path(chosen))  # in full, because kernels start in another folder
    folder = Lab(profile).folder
    notebooks = {path: read_notebook(path) for path in find_notebooks(args.names)}
    folder.mkdir(parents=True, exist_ok=True)

    failed = []
    for number, (path, notebook) in enumerate(notebooks.items(), 1):
        print(f"[{number}/{len(notebooks)}] {path.stem} on {folder.name}", file=sys.stderr)
        start = time.monotonic()
        try:
            execute(notebook, path.parent, profile)
        except (CellExecutionError, DeadKernelError) as error:
            print(error, file=sys.stderr)
            failed.append(path.stem)
        else:
            print(f"{path.stem} took {time.monotonic() - start:.0f} s", file=sys.stderr)
            if args.in_place:
                nbformat.write(notebook, path)
        nbformat.write(notebook, folder / f"{path.stem}{EXECUTED}")

    print(f"Figures: {folder}\nReport:  {write_report(folder)}")
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0
