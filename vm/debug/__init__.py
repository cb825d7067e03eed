"""Profiles, disassembly, and the comparison of results."""
