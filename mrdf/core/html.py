"""Self-contained HTML pages. Every value is escaped, and nothing is loaded from elsewhere."""

import base64
import io
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image

from mrdf.core.paths import PACKAGE

_TEMPLATES = Environment(
    loader=FileSystemLoader(sorted(PACKAGE.glob("*/templates"))),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def data_uri(picture: Image.Image | np.ndarray) -> str:
    buffer = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(buffer, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
