"""Notebook 06: the limits of the guarantee."""
