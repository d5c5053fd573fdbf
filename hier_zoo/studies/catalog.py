"""Every study, by name."""

from hier_zoo.errors import require_known
from hier_zoo.studies import ba_cnn, ht_capsnet
from hier_zoo.studies.study import PAPERS, Study

STUDIES = {
    study.name: study
    for paper in (ba_cnn, ht_capsnet)
    for study in vars(paper).values()
    if isinstance(study, Study)
}


def find_study(paper: str, table: int | str) -> Study:
    paper = str(paper).strip().casefold().replace("-", "_")
    require_known("paper", paper, PAPERS)
    tables = {str(study.table): study for study in STUDIES.values() if study.paper == paper}
    require_known(f"{PAPERS[paper]} table", str(table), tables)
    return tables[str(table)]


def point_to_namesake(study: Study) -> list[str]:
    """Gives the command for the other paper's Table 3, if `study` is a Table 3."""
    others = [other for other in STUDIES.values() if other.table == study.table == 3 and other is not study]
    return [f"For {other.title}, run: {other.command()}" for other in others]
