"""Notebook 01: how a call travels."""
