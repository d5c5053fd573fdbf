"""The papers' tables as resumable grids of runs, and fair comparisons on any data.

Keras is imported only when something is trained.
"""

from hier_zoo.studies.catalog import STUDIES
from hier_zoo.studies.comparison import compare
from hier_zoo.studies.rendering import render_tables
from hier_zoo.studies.running import Outcome, reproduce

__all__ = ["STUDIES", "Outcome", "compare", "render_tables", "reproduce"]
