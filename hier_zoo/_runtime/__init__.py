"""The one place that asks which backend and hardware are in use, and holds what differs between them."""
