"""A case's views and heatmaps, as a browser shows them."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
from PIL import Image
from pydantic import BaseModel

from mrdf.core.html import data_uri
from mrdf.data.case import Case, View
from mrdf.data.images.decode import MAX_PIXELS, decode
from mrdf.inference.bundle import Manifest
from mrdf.inference.heatmaps import OVERLAY_SIDE, ViewEvidence
from mrdf.inference.predictor import BundlePredictor, EncodedCase
from mrdf.inference.results import Prediction

# The files that a browser decodes to the pixels that the model saw.
SHOWN_AS_THEY_ARE = {"image/jpeg": rb"\xff\xd8", "image/png": rb"(?s)\x89PNG.{8}IHDR.{8}\x08"}
THUMBNAIL_SIDE = 128
# The strength of a heatmap for a class that was not found is its probability, up to this.
MAX_UNFOUND = 0.35


class ViewAnswer(BaseModel):
    name: str
    share: float
    heatmap: str
    """The view, reduced, under its heatmap."""
    layer: str
    """The heatmap alone, to lay over the view."""


class ExplanationAnswer(BaseModel):
    class_name: str
    found: bool
    views: list[ViewAnswer]
    modality_shares: dict[str, float]


def named_views(manifest: Manifest, case: Case) -> dict[str, View]:
    slots = (zip(manifest.view_names(modality), views, strict=True) for modality, views in case.views.items())
    return {name: view for pairs in slots for name, view in pairs if view}


def full_picture(view: View, manifest: Manifest) -> tuple[bytes, str]:
    """The bytes and the media type of a view that is held in memory. Nothing is reduced, or compressed with loss."""
    view.content.seek(0)
    content = view.content.read()
    for media_type, start in SHOWN_AS_THEY_ARE.items():
        if re.match(start, content):
            return content, media_type
    frame = manifest.images.frame if view.frame is None else view.frame
    return _png(decode(view.content, frame, MAX_PIXELS)[0]), "image/png"


def thumbnail(view: View) -> str:
    picture = decode(view.source, "middle", THUMBNAIL_SIDE)[0]
    picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    return data_uri(picture)


def as_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def explain(predictor: BundlePredictor, encoded: EncodedCase, result: Prediction, class_name: str) -> ExplanationAnswer:
    evidence, schema = predictor.evidence(encoded, class_name), predictor.schema
    found, probability = next(
        (name in answer.diagnoses, answer.probabilities.get(name, 0))
        for target, answer in zip(schema.targets, result.answers(schema), strict=True)
        for name in target.classes
        if schema.class_name(target, name) == evidence.class_name
    )
    # Every map peaks at 1, however little there is to see.
    strength = 1 if found else min(probability, MAX_UNFOUND)
    views = [replace(view, cells=view.cells * strength) for view in evidence.views]
    return ExplanationAnswer(
        class_name=evidence.class_name,
        found=found,
        views=[ViewAnswer(name=v.name, share=v.share, heatmap=data_uri(v.overlay()), layer=_layer(v)) for v in views],
        modality_shares=evidence.modality_shares,
    )


def _layer(view: ViewEvidence) -> str:
    width, height = view.image.full_size
    scale = OVERLAY_SIDE / max(width, height)
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    layer = Image.new("RGBA", size, (0, 220, 255))
    layer.putalpha(Image.fromarray((view.heatmap(size) * 160).astype(np.uint8)))
    return as_uri(_png(layer), "image/png")


def _png(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
