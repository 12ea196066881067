"""The `loader` command. Each subcommand has a file."""

import sys
import warnings

import typer

from loader.cli.bench import bench
from loader.cli.check import check
from loader.cli.convert import convert
from loader.cli.head import head
from loader.cli.inspect import inspect
from loader.cli.shuffle_report import shuffle_report
from loader.errors import LoaderError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for _command in (head, inspect, check, shuffle_report, convert, bench):
    app.command()(_command)


@app.callback()
def _about() -> None:
    """Look at shards of training data."""


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"loader: warning: {message}\n"
    try:
        app()
    except (LoaderError, ValueError, TypeError, KeyError, OSError, ImportError) as error:
        text = error.args[0] if isinstance(error, KeyError) and error.args else error
        print(f"loader: {text}", *getattr(error, "__notes__", ()), sep="\n  ", file=sys.stderr)
        sys.exit(1 if isinstance(error, LoaderError | OSError) else 2)
