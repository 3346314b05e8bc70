"""A hash of the code that a module runs: ours that it imports, and the versions of the libraries that compute."""

import ast
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from mrdf.core.files import digest_of
from mrdf.core.paths import PACKAGE

# The libraries whose release can change a result, by the name that is imported.
LIBRARIES = {
    "PIL": ["pillow"],
    "pydicom": ["pydicom", "pylibjpeg-libjpeg", "pylibjpeg-openjpeg"],
    "sklearn": ["scikit-learn"],
    "onnx": ["onnx", "onnxscript"],
    **{name: [name] for name in ("imagecodecs", "jieba", "natsort", "nltk", "numpy", "onnxruntime", "openpyxl")},
    **{name: [name] for name in ("pycocoevalcap", "openvino", "scipy", "tifffile", "timm", "torch")},
}
# It imports every section of the settings, but a module uses only those that it imports itself.
ALL_SETTINGS = PACKAGE / "config/params.py"


def imported_sources(module: Path) -> set[Path]:
    """The module, and every module or page template of ours that it leads to."""
    sources, waiting = set(), [module]
    while waiting:
        if (source := waiting.pop()) not in sources:
            sources.add(source)
            waiting += _parse(source)[1] if source != ALL_SETTINGS else []
    return sources


def source_digest(module: Path) -> str:
    parsed = [_parse(source) for source in imported_sources(module)]
    libraries = {name for _, _, imported in parsed for name in imported}
    return digest_of(sorted(digest for digest, _, _ in parsed), {name: _version(name) for name in libraries})


@cache
def _version(library: str) -> str | None:
    with suppress(PackageNotFoundError):
        return version(library)
    return None


@cache
def _parse(source: Path) -> tuple[str, list[Path], list[str]]:
    """A hash that ignores comments, docstrings and layout; then the files and the libraries that the source uses."""
    text = source.read_text(encoding="utf-8")
    if source.suffix != ".py":
        return digest_of(text), [], []
    tree, modules = ast.parse(text), []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            modules += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    files = [PACKAGE.parent / f"{name.replace('.', '/')}.py" for name in modules if name.startswith("mrdf.")]
    if source.stem.endswith(("_page", "html")):
        files += source.parent.glob("templates/*")
    libraries = [library for name in modules for library in LIBRARIES.get(name.partition(".")[0], ())]
    return digest_of(ast.dump(tree)), [file for file in files if file.is_file()], libraries
