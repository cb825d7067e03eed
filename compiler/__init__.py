"""From a graph to bytecode and machine code. Private."""
