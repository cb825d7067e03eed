"""Bytecode and the machine that runs it. Private: nothing here knows of the compiler."""
