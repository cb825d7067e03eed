"""The innermost loops of contractions, written for each instruction set."""
