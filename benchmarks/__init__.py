"""Pliant's speed and memory, measured beside ONNX Runtime and OpenVINO. See README.md here."""
