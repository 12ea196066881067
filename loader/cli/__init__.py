"""The `loader` command. Each subcommand has a file."""

from typing import Annotated

import typer

from loader.cli.bench import bench
from loader.cli.check import check
from loader.cli.command import command
from loader.cli.convert import convert
from loader.cli.head import head
from loader.cli.inspect import inspect
from loader.cli.shuffle_report import shuffle_report

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _function in (head, inspect, check, shuffle_report, convert, bench):
    app.command()(command(_function))


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"loader {version('shardloader')}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
)


@app.callback()
def _about(version: Annotated[bool, _VERSION] = False) -> None:
    """Look at, check and repack shards of training data. To begin: loader head FILE"""


def main() -> None:
    app()
