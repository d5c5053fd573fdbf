"""What was understood of a file, in words."""

from collections import Counter

from hier_zoo.errors import listed
from hier_zoo.taxonomy.labels import PATH_SEPARATOR, NamePath
from hier_zoo.taxonomy.readers.reading import Reading
from hier_zoo.taxonomy.tree import Taxonomy


def repeated_names(taxonomy: Taxonomy) -> dict[str, list[NamePath]]:
    """The paths of each name that occurs at several. A class named like its parent does not count."""
    nodes = dict.fromkeys(path[:end] for path in taxonomy.leaves for end in range(1, len(path) + 1))
    by_name: dict[str, list[NamePath]] = {}
    for path in nodes:
        if path[-1] not in path[:-1]:
            by_name.setdefault(path[-1], []).append(path)
    return {name: paths for name, paths in by_name.items() if len(paths) > 1}


def describe(reading: Reading, most: int = 100) -> str:
    """The form, the sizes, the reader's decisions and the repeated names; each list is cut at `most`."""
    taxonomy = reading.taxonomy
    ends = Counter(map(len, taxonomy.leaves))
    width = max(map(len, ["Level", *taxonomy.level_names]))
    sizes = [
        (name, count, ends[length])
        for length, (name, count) in enumerate(
            zip(taxonomy.level_names, taxonomy.class_counts, strict=True), 1
        )
    ]
    sizes.append(("All", sum(taxonomy.class_counts), taxonomy.num_leaves))
    lines = [f"Read as {reading.form}.", "", f"{'Level':<{width}}  {'Classes':>8}  {'Leaves':>8}"]
    lines += [f"{name:<{width}}  {classes:>8,}  {leaves:>8,}" for name, classes, leaves in sizes]
    if notes := [*reading.cautions, *reading.notes]:
        lines += ["", listed(notes, most, separator="\n")]
    if repeated := repeated_names(taxonomy):
        places = [
            f"{name}: {listed([PATH_SEPARATOR.join(path) for path in paths], most=6, separator='; ')}"
            for name, paths in repeated.items()
        ]
        advice = " A label for one of them must give enough of its path." if taxonomy.is_tree else ""
        lines += ["", f"Names at more than one path ({len(repeated):,}).{advice}"]
        lines.append("  " + listed(places, most, separator="\n  "))
    return "\n".join(lines)
