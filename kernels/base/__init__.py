"""What every other layer stands on: errors, element types, targets and the kernel ABI."""
