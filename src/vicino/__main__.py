"""`python -m vicino`."""

from vicino.cli.app import app

if __name__ == "__main__":
    app(prog_name="vicino")
