"""One short function per DVC stage: read files, call the library, write files."""
