"""The HTTP interface and the review page. Nothing here imports torch."""
