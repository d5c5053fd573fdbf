"""Formats that a model is exported to, a module each. `hier_zoo.inference.exporting` chooses among them."""
