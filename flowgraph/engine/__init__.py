"""The one evaluator. It runs a network and its backpropagation network alike.

`layout` gives each node a slot in a frame, `schedule` turns a `circuit` into a list of operations,
and `plan` does so for the network and for `transpose(linearize(network))`, of which one `specimen`
for each kind of branch is enough. Each operation names one of a few cached kernels, so a new
topology compiles nothing. The `driver` takes a tile of patterns forward, backward and into the
gradient while it is in the cache.

For a small network and a long job, `straight` traces the same schedules into code of their own.
`execute` chooses the way.
"""
