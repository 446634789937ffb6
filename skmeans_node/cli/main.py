"""The entry point. A subcommand is imported only when it is used, and a user's mistake gets no traceback."""

import gc
import os
import signal
import sys
from contextlib import ExitStack
from importlib import import_module

import click

from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.release import RELEASE

# Each command with its module, in the order of the help.
_COMMANDS = {
    "demo": "demo",
    "local": "local",
    "init": "site",
    "roster": "roster",
    "rekey": "site",
    "check": "check",
    "node": "serve",
    "backup": "site",
    "datasets": "status",
    "describe": "jobs",
    "run": "jobs",
    "apply": "jobs",
    "status": "status",
    "cancel": "decisions",
    "result": "jobs",
    "console": "serve",
    **dict.fromkeys(("approve", "deny", "renew", "delete"), "decisions"),
    **dict.fromkeys(("audit", "user"), "site"),
    **dict.fromkeys(("invite", "contribute", "withdraw", "close", "erase"), "collections"),
    **dict.fromkeys(("predict", "plot", "name", "calculator"), "models"),
    "leak-test": "leak_test",
}
_YOUNG_OBJECTS = 50_000  # imports make many, and no garbage among them


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        defined = vars(import_module(f"skmeans_node.cli.{_COMMANDS[cmd_name]}")).values()
        return next(each for each in defined if isinstance(each, click.Command) and each.name == cmd_name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except SkmeansError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{place}{error.strerror or error}") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(RELEASE, prog_name="skmeans")
def skmeans() -> None:
    """Cluster the union of several sites' tables, with no row leaving its site."""


def main() -> None:
    # No command multiplies large matrices, and the idle threads of several nodes would fight for the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Unwind, so that `local` removes its copies of the tables. The node sets handlers of its own.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        with ExitStack() as stack:
            if sys.argv[1:2] == ["local"]:
                stack.enter_context(import_module("skmeans_node.service.local.processes").head_start())
            skmeans(prog_name="skmeans")
    finally:
        gc.freeze()  # or the interpreter would spend a fifth of a second on taking its modules apart
