"""Cases, targets and predictions, and the files that they come from."""
