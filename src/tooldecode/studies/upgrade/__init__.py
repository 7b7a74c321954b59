"""Notebook 07: qualifying an upgrade."""
