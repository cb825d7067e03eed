"""The module at every stage: its nodes, its builder, its text and its verifier."""
