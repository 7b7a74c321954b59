"""Notebook 04: what a grammar costs."""
