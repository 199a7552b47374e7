"""Driving another runtime to find what it gets wrong.

sides       which job two sides call for; `jobs` runs it, and `pytorch` starts from a module
search      the untouched run, exposing tensors, and narrowing each fault down; `confirm` cuts it out
observed    what the runtime gave, examined as a dump; `exposure` chooses what to ask for
drawing     other random inputs, where the first show no fault
failures    the nodes on which it crashes, hangs or refuses
pieces      parts of the model, as models of their own
converted   a file in the runtime's own format, whose `ends` must be mapped to the model's
chain       a reference that is not the model that the runtime runs
repro       a bug report for the runtime's maintainers
"""
