"""Layers. They depend only on torch and take tensors and scalars, never a config or a dataset.

Shapes: B rows, S history positions, T requests per row, C candidates, D hidden size, H heads, N items.
Histories are right-padded. In a boolean mask, True marks a position that can be attended to.
"""
