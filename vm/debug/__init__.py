"""Profiles and disassembly."""
