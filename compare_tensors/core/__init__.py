"""Tensors, their types and boxes, the one pass of statistics, errors and files."""

from compare_tensors.core import after_fork

after_fork.prepare()
