"""The maths of tensor operations, one topic a file, for any frontend to build graphs with.

Nothing here knows a model format. A function takes the `Graph` that is being built, values, and
plain Python options, and adds nodes to the graph. Axes lie in [0, rank) unless a function says
otherwise. A `name` is what error messages call an operand.
"""
