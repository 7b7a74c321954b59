"""Runs in, verdicts out: of one reply, of a run, and of an upgrade."""
