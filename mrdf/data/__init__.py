"""Sheets, images, checks, splits, text, the image store and the phantom."""
