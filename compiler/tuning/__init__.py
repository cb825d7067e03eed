"""Searches for faster schedules by timing them inside the model that they are for.

A trial is the whole model, with a new candidate in each of a few kernels. Its profile times every
candidate at once, on real values, with the weights as cold as they are in use.
"""
