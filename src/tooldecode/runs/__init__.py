"""Profiles, workloads, and the runs that are stored from them."""
