"""Our paths timed beside the off-the-shelf routes, in turns, on synthetic inputs and random weights."""
