"""The .plx file. Private: use `Executable.save` and `pliant.load`."""
