"""Notebook 03: how many calls can be executed."""
