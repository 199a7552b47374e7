"""Which tensor on one side goes with which on the other."""
