"""`start_from`: continuing from an earlier run, whose tree may differ."""
