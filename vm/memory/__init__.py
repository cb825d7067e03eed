"""The memory of a run: arenas, outputs, and the guards of the checking mode."""
