"""OpenCL C from the loop IR."""
