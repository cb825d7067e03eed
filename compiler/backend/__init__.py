"""From the lowered module to a program: schedules, memory, bytecode and machine code."""
