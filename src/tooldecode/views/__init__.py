"""Figures and notebook displays."""
