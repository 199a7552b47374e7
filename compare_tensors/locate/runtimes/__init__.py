"""Driving another runtime to find what it gets wrong.

jobs        which job two sides call for, and the Comparison
search      the untouched run, exposing tensors, and narrowing each fault down; `confirm` cuts it out
failures    the nodes on which it crashes, hangs or refuses
pieces      parts of the model, as models of their own
converted   a file in the runtime's own format, whose `ends` must be mapped to the model's
chain       a reference that is not the model that the runtime runs
repro       a bug report for the runtime's maintainers
"""
