"""The HTTP interface and the reading room. Nothing here imports torch."""
