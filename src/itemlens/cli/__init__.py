"""The `itemlens` command. Exit status: 0 done, 2 bad input or options, 1 our fault, 130 interrupted."""

import codecs
import gc
import os
import sys

import click

from itemlens.errors import InputError, ItemlensError

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_INTERRUPTED = 130


def _fail(message: str, status: int) -> int:
    click.echo(message, err=True)
    return status


def _plainer(error: UnicodeError) -> tuple[str, int]:
    """For an older console: a sign must not be lost, and a label in another script must not crash it."""
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join("-" if character == "\N{MINUS SIGN}" else "?" for character in lacking), error.end


def run(arguments: list[str] | None = None) -> int:
    codecs.register_error("itemlens", _plainer)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="itemlens")
    try:
        from itemlens.cli.commands import cli  # here, so that Ctrl-C is handled while it loads

        return cli.main(arguments, "itemlens", standalone_mode=False, windows_expand_args=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return _fail("Stopped. Nothing is half-written; a study goes on from here if you run it again.", _INTERRUPTED)
    except ItemlensError as error:
        return _fail(f"Error: {error}", 2 if isinstance(error, InputError) else 1)
    except OSError as error:
        sys.stdout = None  # what it still holds would fail again at exit
        return _fail(f"Error: {error.filename or 'the output'}: {error.strerror}. Files that were saved are whole.", 2)
    except MemoryError:
        return _fail("Error: out of memory. Analyse fewer people or items at once, or use a larger machine.", 2)


def _leave_busy_threads() -> None:
    """Python's own exit would wait for them. They only compute, so nothing is lost."""
    from itemlens.parallel import has_busy_threads

    if has_busy_threads():
        sys.stderr.flush()
        os._exit(_INTERRUPTED)


def main() -> int:
    """The entry of a process of its own. Most of a short command is imports, which leave no garbage to look for."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = run()
    if status == _INTERRUPTED:
        _leave_busy_threads()
    gc.freeze()
    return status
