"""OpenCL C from the loop IR, and the devices that it can be built for."""
