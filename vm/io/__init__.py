"""From a user's values to a program's tensors, and back."""
