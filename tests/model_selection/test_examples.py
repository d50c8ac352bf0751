import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_output_and_saved_image(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    docstring, image_name = runpy.run_path(str(example))["__doc__"], f"{example.stem}.png"
    pyplot.close("all")
    assert capsys.readouterr().out
    assert (tmp_path / image_name).exists() == (image_name in docstring)
