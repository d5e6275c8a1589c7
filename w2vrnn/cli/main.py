"""The `w2vrnn` command: gathers the commands, and turns errors and signals into messages and exit codes."""

import atexit
import gc
import io
import itertools
import os
import signal
import sys
from types import FrameType
from typing import Any, NoReturn

import click

from w2vrnn import __version__
from w2vrnn.cli import classifier, demo, embeddings, lm, models, scoring, seq2seq, text
from w2vrnn.cli.flags import as_flags
from w2vrnn.cli.output import Forgiving
from w2vrnn.errors import Interrupted, SettingsError, W2vrnnError, exit_code
from w2vrnn.progress import ending_signals

SECTIONS = {
    "To begin with": [demo, text],
    "Word vectors": [embeddings],
    "Language models": [lm, scoring],
    "Classifiers and translation": [classifier, seq2seq],
    "Any model": [models],
}


def summary(command: click.Command) -> str:
    """Help opens with an example; this is the sentence after it."""
    return " ".join(str(command.help).split("\n\n")[1].split()).split(". ")[0].rstrip(".") + "."


class Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, modules in SECTIONS.items():
            with formatter.section(title):
                commands = [command for module in modules for command in module.COMMANDS]
                formatter.write_dl([(f"{command.name:<16}", summary(command)) for command in commands])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SettingsError as error:
            raise click.UsageError(as_flags(str(error), self)) from error
        except BrokenPipeError:  # the reader has had enough, and any model is saved
            sys.stdout = Forgiving(sys.stdout)
        except (W2vrnnError, OSError) as error:
            raise click.ClickException(as_flags(str(error), self)) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Lower --hidden, --dim, --batch-size or --max-vocab.") from error
        except KeyboardInterrupt as stop:
            click.echo(as_flags(str(stop), self) or "Stopped.", err=True)
            ctx.exit(exit_code(stop))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """\b
    Example:
      w2vrnn train-embeddings my.txt && w2vrnn analogy king man woman
      w2vrnn train-lm my.txt && w2vrnn sample --temperature 0.8

    Word embeddings and language models for your own text. `w2vrnn demo` shows it all in under a minute.
    """


for _module in itertools.chain.from_iterable(SECTIONS.values()):
    for _command in _module.COMMANDS:
        _command.short_help = summary(_command)
        main.add_command(_command)
        for _option in _command.params:
            if isinstance(_option, click.Option) and _option.help:
                _option.help = as_flags(_option.help, main)


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    raise Interrupted(signal_number=number)


def run() -> None:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.stderr = Forgiving(sys.stderr or io.StringIO())
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # its idle threads would spin for 2**26 cycles, against ours
    gc.set_threshold(200_000)  # importing Numba and reading a vocabulary make many objects, and little garbage
    atexit.register(gc.freeze)
    for number in ending_signals():
        signal.signal(number, _terminate)
    main(prog_name="w2vrnn", windows_expand_args=False, color=False if os.environ.get("NO_COLOR") else None)


def run_and_exit() -> None:
    """The installed command. After a success, freeing Numba's objects one by one would add a tenth to a short run."""
    try:
        run()
    except SystemExit as end:
        if end.code or "mpi4py" in sys.modules:  # MPI must shut down in order
            raise
        atexit._run_exitfuncs()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(0)
