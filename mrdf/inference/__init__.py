"""Prediction from a bundle. Nothing here imports torch."""
