"""Arguments in, text out. Each command imports what it needs only when it runs, so that `mrdf --help` is quick."""

from mrdf.cli.app import main

__all__ = ["main"]
