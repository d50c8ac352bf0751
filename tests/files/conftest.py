import pytest


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a file and returns its path."""

    def write_content(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content
