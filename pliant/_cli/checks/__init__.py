"""Telling rounding from faults, for `verify` and `bench --against`. These modules import onnx."""
