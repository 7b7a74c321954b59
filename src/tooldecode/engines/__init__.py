"""Engines turn cases into completions: a local torch loop, any endpoint, and vLLM."""
