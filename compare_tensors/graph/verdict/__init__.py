"""From a replay to the nodes at fault, and from those to the report."""
