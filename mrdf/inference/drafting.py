"""Drafting: from clauses by the composer, or word by word by a decoder; and the reader's check of either."""

from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np

from mrdf.core.files import Record
from mrdf.data.text.clauses import is_chinese, with_note
from mrdf.data.text.reading import Reading
from mrdf.inference.bundle import Manifest
from mrdf.inference.composer import Composer
from mrdf.inference.graphs import Graphs
from mrdf.inference.reader import Reader
from mrdf.inference.word_drafts import Drafter

DRAFTING_FILE = "drafting.json"
CANDIDATES_READ = 30


class Drafting(Record):
    """What was fitted on the training reports. A model with a decoder has no composer."""

    reader: Reader
    composer: Composer | None

    def compose(
        self,
        probabilities: np.ndarray,
        decisions: np.ndarray,
        descriptions: np.ndarray,
        present: np.ndarray,
        eye: str,
        columns: Sequence[str] = (),
    ) -> tuple[str, Reading]:
        """Of one case: the best draft in which the reader finds no fault, or else the best of all with its faults."""
        assert self.composer
        (image_scores,) = self.composer.regression.image_scores(descriptions[None].astype(np.float32), present[None])
        candidates = self.composer.candidates(
            probabilities, decisions, image_scores, present, self.reader.expected, eye
        )
        read = (
            (text, self.reader.read(text, decisions, present, eye, unnamed))
            for text, unnamed in islice(candidates, CANDIDATES_READ)
        )
        if not (best := next(read, None)):
            return "", Reading(faults={"withheld": ["too few training reports share clauses that fit this case"]})
        draft, reading = next((pair for pair in chain([best], read) if not pair[1].faults), best)
        if "disagrees" in reading.faults and not decisions[: len(self.reader.layout.diagnosis.classes)].any():
            # It would read as a sure answer, most often "normal", where the model has none.
            return "", Reading(faults={"withheld": ["there is no diagnosis to draft from"]})
        return with_note(draft, self.reader.unexamined(present, columns, is_chinese(draft))), reading


class BundleDrafter:
    """A bundle's draft of a case, and the reading of it. A bundle of format 1 has no reader."""

    def __init__(self, folder: Path, manifest: Manifest, graphs: Graphs) -> None:
        self.manifest, self.graphs = manifest, graphs
        self.drafting = Drafting.load(folder / DRAFTING_FILE) if DRAFTING_FILE in manifest.files else None
        self.columns = [
            "" if manifest.is_sequence(modality) else name
            for modality in manifest.layout.views
            for name in manifest.view_names(modality)
        ]

    def __call__(
        self,
        tokens: list[np.ndarray],
        present: list[np.ndarray],
        probabilities: np.ndarray,
        decisions: np.ndarray,
        eye: str,
    ) -> tuple[str, Reading | None]:
        manifest, slots = self.manifest, np.hstack(present)[0]
        if self.drafting and self.drafting.composer:
            descriptions = self._describe_views(tokens, slots)
            return self.drafting.compose(probabilities, decisions, descriptions, slots, eye, self.columns)
        if not manifest.vocabulary:
            return "", None
        diagnoses = decisions[None, : len(manifest.layout.diagnosis.classes)].astype(np.float32)
        topics, stops = self.graphs.run("sentences", self.graphs.fuse(tokens, present)[1], diagnoses)
        drafter = Drafter(manifest.vocabulary, manifest.max_words, manifest.draft_samples)
        (draft,) = drafter(topics, stops, self.graphs.word_step)
        return draft, self.drafting.reader.read(draft, decisions, slots, eye) if self.drafting else None

    def _describe_views(self, tokens: list[np.ndarray], slots: np.ndarray) -> np.ndarray:
        """[slots, D]: the visual vector with each view alone."""
        ends = np.cumsum([modality.shape[1] for modality in tokens])[:-1]
        alone = np.eye(len(slots), dtype=bool)[slots]
        visual = np.vstack([self.graphs.fuse(tokens, np.split(mask[None], ends, axis=1))[1] for mask in alone])
        return alone.T @ visual
