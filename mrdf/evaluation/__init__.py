"""Scoring predictions, with intervals."""
