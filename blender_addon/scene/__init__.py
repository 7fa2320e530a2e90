"""A sequence's objects, drivers and compositor nodes, and what the tracker has solved."""
