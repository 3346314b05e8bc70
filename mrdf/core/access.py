"""Who may read a workspace: its owner; or also its group, after `dvc config cache.shared group`."""

import os
from configparser import ConfigParser
from contextlib import suppress
from pathlib import Path

from mrdf.core import paths

# DVC writes into these under the user's own umask, so the folders themselves must be closed.
PRIVATE_FOLDERS = (paths.WORK, paths.RESULTS, paths.LOCAL, paths.REGISTRY, Path(".dvc/cache"), Path(".dvc/tmp"))


def is_shared() -> bool:
    config = ConfigParser(strict=False, interpolation=None)
    config.read([".dvc/config", ".dvc/config.local"], encoding="utf-8")
    return config.get("cache", "shared", fallback="") == "group"


def write_private_files() -> None:
    """From now on, in this process and its children."""
    os.umask(0o007 if is_shared() else 0o077)


def close_folders() -> None:
    # With the set-group bit, a member's new files belong to the workspace's group.
    mode = 0o2770 if is_shared() else 0o700
    for folder in PRIVATE_FOLDERS:
        folder.mkdir(parents=True, exist_ok=True)
        # Only its owner may change a folder's mode.
        with suppress(PermissionError):
            folder.chmod(mode)
