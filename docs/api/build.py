"""Build the API reference from the docstrings: `python docs/api/build.py [OUTPUT_DIRECTORY]`."""

import argparse
import warnings
from importlib import import_module
from pathlib import Path

import pdoc

MODULE_NAMES = ("vicino", "vicino.files", "vicino.plots", "vicino.dask", "vicino.exceptions")


def build_reference(output_directory: Path) -> None:
    """Write one HTML page for each module. A name or annotation that does not resolve raises."""
    for module in map(import_module, MODULE_NAMES):
        # pdoc reads a module's __dict__, which lacks the names that __getattr__ imports lazily.
        vars(module).update(
            {name: getattr(module, name) for name in vars(module).get("__all__", ())}
        )
    warnings.filterwarnings("error", module="pdoc")
    pdoc.render.configure(
        docformat="numpy", show_source=False, template_directory=Path(__file__).parent
    )
    pdoc.pdoc(*MODULE_NAMES, output_directory=output_directory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", nargs="?", type=Path, default=Path("build/api"))
    build_reference(parser.parse_args().output_directory)
