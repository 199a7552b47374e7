"""Changing a candidate model as little as mends it. `job.py` takes the steps in order."""
