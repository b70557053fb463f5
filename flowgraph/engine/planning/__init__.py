"""From a wiring to the schedules of a network and of its backpropagation network."""
