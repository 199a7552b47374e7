"""Models: run them, align them, replay each node on the other side's inputs, and explain the nodes at fault."""
