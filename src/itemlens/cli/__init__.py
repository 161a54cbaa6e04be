"""The `itemlens` command. Exit status: 0 done, 2 bad input or options, 1 our fault, 130 interrupted."""

import sys

import click

from itemlens.cli.commands import cli
from itemlens.errors import InputError, ItemlensError


def _fail(message: str, status: int) -> int:
    click.echo(message, err=True)
    return status


def main(arguments: list[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # a label in another script must not crash an older console
    try:
        return cli.main(arguments, "itemlens", standalone_mode=False, windows_expand_args=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return _fail("Stopped. Nothing is half-written; a study goes on from here if you run it again.", 130)
    except ItemlensError as error:
        return _fail(f"Error: {error}", 2 if isinstance(error, InputError) else 1)
    except MemoryError:
        return _fail("Error: out of memory. Analyse fewer people or items at once, or use a larger machine.", 2)
