"""A model as a graph of nodes and named tensors."""
