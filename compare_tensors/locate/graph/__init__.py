"""The verdict on a model: the nodes at fault, and its outputs. Start at `jobs`."""
