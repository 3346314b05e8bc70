"""Errors, files, processes and progress. Nothing here knows about eyes."""
