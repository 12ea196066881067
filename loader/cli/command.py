"""Making a command of a function: it gets the shared flags, and its errors become messages."""

import sys
import warnings
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from loader.cli import flags
from loader.cli.source import SourceArguments
from loader.errors import LoaderError

_HELP = "Paths, URLs, folders or patterns; or one .toml config."
_Urls = Annotated[list[str], typer.Argument(metavar="SHARDS", help=_HELP)]
# The library's messages name these too, and a command may have them among its own flags.
_ALSO_IN_MESSAGES = ("max_pixels", "max_decoded_bytes", "allow_pickle")


def command(function: Callable[..., None]) -> Callable[..., None]:
    """`function` takes a `SourceArguments`, and then its own arguments."""
    _, *own = signature(function).parameters.values()

    def run(urls: list[str], **values: Any) -> None:
        shared = {name: values.pop(name) for name in flags.FLAGS}
        given = {name: value for name, value in shared.items() if value not in (None, [])}
        source = SourceArguments.of(
            urls, given, [name for name in _ALSO_IN_MESSAGES if name in values]
        )
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: _tell(f"warning: {source.wording(str(text))}")
            try:
                function(source, **values)
            except BrokenPipeError:
                raise  # The reader has had enough, and typer ends quietly.
            except (LoaderError, ValueError, TypeError, KeyError, OSError, ImportError) as error:
                _tell(source.wording.of_error(error), *getattr(error, "__notes__", ()))
                raise typer.Exit(1 if isinstance(error, LoaderError | OSError) else 2) from None

    urls = Parameter("urls", Parameter.POSITIONAL_OR_KEYWORD, annotation=_Urls)
    parameters = [urls, *own, *flags.parameters()]
    run.__name__, run.__doc__ = function.__name__, function.__doc__
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(run)["__signature__"] = Signature(parameters)
    return run


def _tell(message: str, *notes: str) -> None:
    print(f"loader: {message}", *notes, sep="\n  ", file=sys.stderr)
