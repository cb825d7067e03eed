"""The passes behind `state=` and `last=`, which change what a model takes and gives."""
