"""Notebook 02: a structural tag, and its mask at work."""
