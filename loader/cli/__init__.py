"""The `loader` command. Each subcommand has a file."""

import sys

import typer

from loader.cli.head import head
from loader.errors import LoaderError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(head)


@app.callback()
def _about() -> None:
    """Look at shards of training data."""


def main() -> None:
    try:
        app()
    except (LoaderError, ValueError) as error:
        print(f"loader: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, LoaderError) else 2)
