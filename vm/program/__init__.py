"""A compiled model as plain data: its instructions, its tables, and their verifier."""
