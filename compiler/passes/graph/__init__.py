"""Passes on index expressions, before fusion: constant folding and algorithms."""
