"""Pairing the tensors of a port by value, whatever their names and layouts."""
