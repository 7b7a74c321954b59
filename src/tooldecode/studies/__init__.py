"""One study for each notebook: what it measures, tabulates and draws."""
