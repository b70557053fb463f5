"""The one evaluator. It runs a network and its backpropagation network alike.

`plan` has a list of operations for the network and one for `transpose(linearize(network))`, which
are made in `planning`. Each operation names one of a few cached kernels, so a new topology compiles
nothing. The `driver` takes a tile of patterns forward, backward and into the gradient while it is
in the cache. `settling` has the kernels for loops.

For a small network and a long job, `own_code` traces the same lists into machine code.
`execute` chooses the way.
"""
