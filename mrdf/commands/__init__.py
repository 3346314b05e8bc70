"""The commands. Each imports what it needs only when it runs, so that `mrdf --help` is quick."""
