"""Loop nests for a CPU."""
