"""The same work in other libraries. Nothing here imports hier_zoo, so any Python with a rival can run it."""
