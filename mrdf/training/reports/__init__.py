"""Fitting the reader and the composer, in closed form, on the training reports."""
