"""The table of answers that `predict` gives, and the files that hold one. Nothing here imports Keras."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hier_zoo.decoding import STATUSES, Decoder, name_column, summarize_answers
from hier_zoo.errors import InputError
from hier_zoo.taxonomy import Taxonomy


def tabulate_answers(
    decoder: Decoder, scores: Any, unfamiliar: np.ndarray, top_k: int | None
) -> pd.DataFrame:
    """Gives a row per image, or `top_k` rows, indexed by the image's position."""
    taxonomy = decoder.taxonomy
    slots, probabilities = decoder(scores, unfamiliar=unfamiliar)
    positions = np.arange(len(slots))
    columns: dict[str, Any] = {}
    if top_k is None:
        ids = taxonomy.to_ids(slots)
    else:
        ranked, _ = decoder.rank_paths(scores, top_k)
        image_count, path_count, depth = ranked.shape
        ids = ranked.reshape(-1, depth)
        slots = taxonomy.to_slots(ids)
        positions = positions.repeat(path_count)
        columns[name_column("rank", taxonomy)] = np.tile(np.arange(1, path_count + 1), image_count)
    status, answer_level = summarize_answers(taxonomy, slots, unfamiliar[positions])
    answer, answer_confidence = np.full(len(ids), "", object), np.full(len(ids), np.nan)
    for number, (level, names) in enumerate(taxonomy.names(ids).items()):
        chosen = ids[:, number]
        confidence = np.where(chosen < 0, np.nan, probabilities[level][positions, chosen])
        columns |= {level: names, f"{level}_confidence": confidence}
        answer = np.where(answer_level == number, names, answer)
        answer_confidence = np.where(answer_level == number, confidence, answer_confidence)
    answer_column = name_column("answer", taxonomy)
    columns |= {answer_column: answer, f"{answer_column}_confidence": answer_confidence}
    columns[name_column("status", taxonomy)] = np.array(STATUSES)[status]
    return pd.DataFrame(columns, index=positions)


def add_files(answers: pd.DataFrame, files: list[str], errors: list[str], taxonomy: Taxonomy) -> pd.DataFrame:
    """Adds a first column of files and a last one of errors. A file with an error gets one empty row."""
    file_column = name_column("file", taxonomy)
    error_column = name_column("error", taxonomy)
    sources = pd.DataFrame({file_column: files, error_column: errors})
    was_read = np.array([not error for error in errors])
    table = sources.join(answers[was_read[answers.index]])
    text_columns = [*taxonomy.level_names, name_column("answer", taxonomy), name_column("status", taxonomy)]
    table = table.fillna(dict.fromkeys(text_columns, ""))
    return table[[file_column, *answers.columns, error_column]]


def check_answer_file(path: Path) -> None:
    """Raises unless answers may be written to `path`.

    Earlier answers may be replaced, but not labels, nor answers with columns or sheets added.
    """
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".xlsx"):
        raise InputError(f"--out must end in .csv, .tsv or .xlsx, not be {str(path)!r}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --out the name of a file.")
    if path.is_file() and path.stat().st_size and not _are_answer_headings(_read_headings(path)):
        raise InputError(
            f"{path} holds something other than earlier answers. Delete it, or choose another --out."
        )


def _read_headings(path: Path) -> list[str]:
    """Reads the headings of a file as we write it. Any other file has none."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".xlsx":
            [sheet] = pd.read_excel(path, sheet_name=None, nrows=0, engine="openpyxl").values()
        else:
            sheet = pd.read_csv(path, sep="\t" if suffix == ".tsv" else ",", nrows=0, encoding="utf-8-sig")
    except Exception:  # Each reader has errors of its own, and all mean that the file is not ours.
        return []
    return [str(heading) for heading in sheet]


def _are_answer_headings(headings: list[str]) -> bool:
    """Whether these are file, perhaps rank, pairs of a name and a confidence, perhaps status, and error."""
    others: list[str] = []
    for heading in headings:
        if heading.endswith("_confidence") and others:
            others.pop()  # The level's own column.
        else:
            others.append(heading.rstrip("_"))
    has_levels = len(others) < len(headings)
    # A column called status is ours only where we put it. Elsewhere, a user has added it.
    has_own_status = "status" not in others or headings[-3].replace("_", "") == "answerconfidence"
    required = [heading for heading in others if heading not in ("rank", "status")]
    return has_levels and required == ["file", "error"] and others[-1] == "error" and has_own_status
