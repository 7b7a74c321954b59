"""Profiles, workloads, stored runs and timings."""
