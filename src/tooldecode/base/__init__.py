"""Plain data, the one error, and reading users' files and tools."""
