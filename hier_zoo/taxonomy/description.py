"""What was understood of a taxonomy file, in words."""

from collections import Counter

from hier_zoo.errors import listed
from hier_zoo.taxonomy.names import join_path
from hier_zoo.taxonomy.readers.reading import Reading, find_repeated_names
from hier_zoo.taxonomy.tree import Taxonomy

_MOST_LISTED = 100


def describe_reading(reading: Reading, taxonomy: Taxonomy) -> str:
    """Writes out the file's form, the size of each level, the reader's decisions and the repeated names."""
    leaf_counts = Counter(taxonomy.level_names[len(leaf) - 1] for leaf in taxonomy.leaves)
    sizes = [(level, len(classes), leaf_counts[level]) for level, classes in taxonomy.classes.items()]
    sizes.append(("All", sum(taxonomy.class_counts), taxonomy.num_leaves))
    width = max(map(len, ["Level", *taxonomy.level_names]))
    lines = [f"Read as {reading.layout}.", "", f"{'Level':<{width}}  {'Classes':>8}  {'Leaves':>8}"]
    lines += [f"{level:<{width}}  {classes:>8,}  {leaves:>8,}" for level, classes, leaves in sizes]
    if notes := reading.cautions + reading.notes:
        lines += ["", listed(notes, _MOST_LISTED, separator="\n")]
    if repeated := find_repeated_names(taxonomy.leaves):
        places = [
            f"{name}: {listed(list(map(join_path, paths)), 6, '; ')}" for name, paths in repeated.items()
        ]
        advice = " A label for one of them must give enough of its path." if taxonomy.is_tree else ""
        lines += ["", f"Names at more than one path ({len(repeated):,}).{advice}"]
        lines.append("  " + listed(places, _MOST_LISTED, separator="\n  "))
    return "\n".join(lines)
