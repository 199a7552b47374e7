"""Tensors, their types and boxes, the one pass of statistics, errors and files."""
