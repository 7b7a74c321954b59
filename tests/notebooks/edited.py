"""A shipped notebook, as a reader would change it."""

import nbformat
from notebooks.second_parameters import SECOND

from tooldecode.base.paths import packaged

ONE_SIZE = str(packaged("tests/notebooks/one_size.py"))  # for PYTHONSTARTUP


def save_with_second_parameters(name, folder):
    notebook = nbformat.read(packaged(f"notebooks/{name}.ipynb"), 4)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    cell.source += f"\n{SECOND[name][0]}"
    (folder / "notebooks").mkdir(exist_ok=True)
    nbformat.write(notebook, folder / f"notebooks/{name}.ipynb")
