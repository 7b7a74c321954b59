"""Notebook 05: speculative decoding under a grammar."""
