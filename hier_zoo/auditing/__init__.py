"""`hier_zoo.audit`: finding wrong labels, copies and photos of no class."""
