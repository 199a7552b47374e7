"""Running the model's nodes on the other side's values, and measuring the error that each adds. Blames nothing."""
