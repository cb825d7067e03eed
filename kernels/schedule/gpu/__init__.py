"""Loop nests for an OpenCL device."""
