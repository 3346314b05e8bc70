"""The `mrdf` command."""

import io
import sys
import traceback
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand

from mrdf.cli import evaluate, make_sheet, manage_versions, measure, operate, predict, prepare_workspace
from mrdf.core.access import write_private_files
from mrdf.core.cores import share_cores
from mrdf.core.errors import InputError
from mrdf.core.terminal import say

TRAIN_EXTRA = {"dvc", "great_expectations", "huggingface_hub", "jieba", "mlflow", "nltk", "pandas", "prefect"}
TRAIN_EXTRA |= {"accelerate", "psutil", "pycocoevalcap", "safetensors", "scipy", "sklearn", "timm", "torch"}
# 1 means a refusal, and 2 bad input.
CRASH = 3


class StrictCommand(TyperCommand):
    """Left alone, the last of two values would win in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                raise InputError(f"{option.opts[0]} is given twice. Give it once.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="From multi-modal, multi-view fundus images to a registered model. For research use.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # Typer's tracebacks can print local variables, which may hold patient data.
    pretty_exceptions_enable=False,
)
for command in (
    make_sheet.sheet,
    prepare_workspace.init,
    prepare_workspace.check,
    prepare_workspace.upgrade,
    measure.score,
    measure.bench,
    predict.predict,
    predict.serve,
    evaluate.evaluate,
    predict.monitor,
    manage_versions.export,
    manage_versions.models,
    manage_versions.promote,
    manage_versions.rollback,
    operate.run,
    operate.schedule,
    operate.ui,
    operate.fetch,
    operate.clean,
    operate.forget,
):
    app.command(cls=StrictCommand)(command)
app.command(hidden=True)(prepare_workspace.stage)


def main() -> None:
    share_cores()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        write_private_files()
        app()
    except InputError as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in TRAIN_EXTRA:
            raise
        _fail(f"This needs {error.name}, from MRDF's `train` extra. In a checkout: pip install '.[train]'")
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception as error:
        # safetensors and SQLite have error classes of their own for this.
        if "No space left" not in str(error) and "disk is full" not in str(error):
            traceback.print_exc()
            sys.exit(CRASH)
        _fail("No space left on the disk. Free some, with `mrdf clean` for one, and run again to go on.")


def _fail(message: str) -> None:
    say(f"Error: {message}")
    sys.exit(2)
