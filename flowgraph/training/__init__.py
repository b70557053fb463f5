"""The one `loop`, the `problem` that it poses, and what `flowgraph.optimizers` offers for it."""
