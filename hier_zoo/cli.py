"""The `hier-zoo` command. Each subcommand is a thin call of the library, imported when it runs."""

import ast
import errno
import gc
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import click

import hier_zoo
from hier_zoo.errors import InputError

Command = Callable[..., None]


class Commands(click.Group):
    """Turns the errors that users can cause into a message and exit status 2."""

    def invoke(self, context: click.Context) -> Any:
        warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
        try:
            return super().invoke(context)
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
            context.exit(2)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            click.echo(
                f"Error: could not write {error.filename or 'the output'}: {error.strerror}.", err=True
            )
            context.exit(2)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Repeat the command to continue from what was saved.", err=True)
            context.exit(130)


def start_keras() -> None:
    """Imports Keras and tunes the process, which the command owns.

    Standard error is muted meanwhile: TensorFlow prints notices that no setting turns off.
    """
    if "keras" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    kept = os.dup(2)
    with open(os.devnull, "w") as void:  # noqa: PTH123
        os.dup2(void.fileno(), 2)
    gc.disable()  # The imports make a million lasting objects, which no collection need ever visit.
    try:
        hier_zoo.tune_process()
    finally:
        gc.freeze()
        gc.enable()
        os.dup2(kept, 2)
        os.close(kept)


def open_predictor(path: str) -> Any:
    """Opens a run or an exported file. Only a run starts Keras."""
    from hier_zoo.runs import as_predictor, is_exported_file

    if not is_exported_file(path):
        start_keras()
    return as_predictor(path)


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def given(values: dict[str, Any]) -> dict[str, Any]:
    """Options that were left out take the library's defaults."""
    return {name: value for name, value in values.items() if value is not None}


def comma_separated(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",")]


def assignments(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    parsed = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter(f"write NAME=VALUE, not {text!r}")
        try:
            literal = value.title() if value.lower() in ("true", "false", "none") else value
            parsed[name.replace("-", "_")] = ast.literal_eval(literal)
        except (ValueError, SyntaxError):
            parsed[name.replace("-", "_")] = value
    return parsed


taxonomy_options = options(
    click.option("--levels", callback=comma_separated, help="The level columns, coarsest first: a,b,c."),
    click.option("--on-conflict", help="For a name under two parents: majority, separate, several_parents."),
    click.option("--form", help="The taxonomy file's form: columns, outline, paths, edges or json."),
    click.option("--sheet", help="The sheet of a workbook."),
)
data_options = options(
    click.option("--path", help="A built-in dataset's local copy, or where a table's image paths start."),
    click.option("--image-column", help="A table's column of image paths."),
    click.option("--label-column", help="A table's column of class names."),
    click.option("--split-column", help="A table's column that says train, validation or test."),
    click.option("--group-column", help="Rows that share this column's value stay in one split."),
    click.option("--skip-unreadable", is_flag=True, help="Leave out images that cannot be read."),
)
decoding_options = options(
    click.option("--method", help="best_path (the default), top_down, least_risk or independent."),
    click.option("--precision", type=float, help="Answer only as deep as keeps this share right, e.g. 0.95."),
)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(hier_zoo.__version__)
@click.option(
    "--import",
    "own_files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A Python file that registers your own models and layers.",
)
def main(own_files: tuple[Path, ...]) -> None:
    """Classify images into a taxonomy."""
    for file in own_files:
        start_keras()
        sys.path.insert(0, str(file.absolute().parent))
        import_module(file.stem)


@main.command()
@click.argument("data")
@click.option("--out", required=True, help="The run folder.")
@click.option("--taxonomy", help="A taxonomy file or built-in name. Default: the folders or table columns.")
@click.option("--model", help="See `hier-zoo models`.  [default: ba_cnn, or that of --start-from]")
@click.option("--start-from", help="A finished run to continue from. Its tree may differ.")
@click.option("--renames", help="With --start-from: a table of old and new class names.")
@click.option("--effort", help="The pretrained backbone: fast, standard or strong.  [default: standard]")
@click.option("--backbone", help="Another backbone, such as base_c to train from scratch.")
@click.option("--weights", help="The backbone's start: imagenet, or a local copy.")
@click.option("--recipe", default="tuned", show_default=True, help="tuned or paper.")
@click.option("--epochs", type=int, help="[default: by the recipe]")
@click.option("--batch-size", type=int, help="[default: by the recipe and the memory]")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("--balance-classes", is_flag=True, default=None, help="Give rare classes equal weight.")
@click.option("--set", "more", multiple=True, callback=assignments, help="Any other option: NAME=VALUE.")
@click.option("--image-size", type=int, help="The side that photos are resized to.")
@click.option("--test", type=float, help="The share held out for testing.  [default: 0.2]")
@taxonomy_options
@data_options
def train(data: str, out: str, model: str | None, recipe: str, more: dict[str, Any], **rest: Any) -> None:
    """Train on a folder, a table of image paths or a built-in dataset.

    The same command resumes an unfinished run.
    """
    start_keras()
    from hier_zoo.training import load_for_training
    from hier_zoo.training.starting.earlier import EarlierRun

    names = ("effort", "backbone", "weights", "epochs", "batch_size", "seed", "balance_classes")
    overrides = given({name: rest.pop(name) for name in names}) | more
    start = given({name: rest.pop(name) for name in ("start_from", "renames")})
    earlier = EarlierRun.open(start["start_from"], Path(out)) if "start_from" in start else None
    model = model or (earlier.model_name if earlier else "ba_cnn")
    every_option = earlier.add_options(model, recipe, overrides) if earlier else overrides
    dataset = load_for_training(model, data, recipe, every_option, **given(rest))
    click.echo(dataset)
    run = hier_zoo.train(model, dataset, recipe, out, **start, **overrides)
    click.echo(f"{run}\nReport: {Path(out, 'report.html')}")


@main.command()
@click.argument("data")
@click.option("--out", required=True, help="A .csv, .tsv or .xlsx file. The page goes beside it, as .html.")
@click.option("--taxonomy", help="A taxonomy file or built-in name. Default: the folders or table columns.")
@click.option("--effort", help="The pretrained backbone: fast, standard or strong.  [default: standard]")
@click.option("--backbone", help="Another pretrained backbone.")
@click.option("--weights", help="A local copy of the backbone's weights.")
@click.option("--image-size", type=int, help="The side that photos are resized to.")
@taxonomy_options
@data_options
def audit(data: str, out: str, **rest: Any) -> None:
    """List probably wrong labels, photos of no class and copies. DATA is never changed."""
    start_keras()
    from hier_zoo.auditing.audit import MODEL, choose_options
    from hier_zoo.auditing.writing import check_targets, locate_page
    from hier_zoo.training import load_for_training

    check_targets(out, [data, rest["taxonomy"]])
    choice = {name: rest.pop(name) for name in ("effort", "backbone", "weights")}
    dataset = load_for_training(MODEL, data, "tuned", choose_options(**choice), **given(rest))
    click.echo(dataset)
    problems = hier_zoo.audit(dataset, out, **choice)["problem"]
    click.echo("Found:" if len(problems) else "Found nothing wrong.")
    for problem, count in problems.value_counts(sort=False).items():
        click.echo(f"  {count:>6,}  {problem}")
    click.echo(f"Table: {out}\nPictures: {locate_page(out)}")


@main.command()
@click.argument("taxonomy")
@click.option("--out", required=True, help="The .keras file to write.")
@click.option("--weights", default="imagenet", help="A local copy of SigLIP 2.  [default: download it]")
@taxonomy_options
def from_names(taxonomy: str, out: str, weights: str, **reading: Any) -> None:
    """Build a model from the names in a taxonomy file, without any photo."""
    if Path(out).suffix != ".keras" or Path(out).exists():
        raise InputError(f"--out must be a new file whose name ends in .keras, not {out!r}.")
    tree = hier_zoo.Taxonomy.from_file(taxonomy, **given(reading))
    start_keras()
    from hier_zoo.models import saving

    saving.save(hier_zoo.build_from_names(tree, weights=weights), out)
    click.echo(f"Wrote {out}")


@main.command()
@click.argument("run")
@click.argument("data")
@click.option("--split", help="test, validation or train. Default: DATA's own held-out split, or all of it.")
@decoding_options
@data_options
def evaluate(run: str, data: str, split: str | None, method: str, precision: float, **loading: Any) -> None:
    """Score a run, or a .onnx or .tflite file, on labelled images."""
    from hier_zoo.inference.evaluation import dataset_for

    model = open_predictor(run)
    dataset = dataset_for(model, data, **given(loading))
    if split in ("test", "validation") and not (dataset.test or dataset.validation):
        raise InputError(
            f"{data} has no {split} split of its own. Leave --split out to score all of it; the scores on "
            "the images that training held out are in the run's report.html."
        )
    split = split or next(part for part in ("test", "validation", "train") if getattr(dataset, part))
    metrics = hier_zoo.evaluate(model, dataset, split, **given({"method": method, "precision": precision}))
    which = (
        f"{split} images" if dataset.test or dataset.validation else "images, any that it trained on included"
    )
    click.echo(f"Scored on {len(getattr(dataset, split)):,} {which}:")
    for name, value in metrics.items():
        click.echo(f"  {name:<{max(map(len, metrics))}}  {value:.4f}")


@main.command()
@click.argument("run")
@click.argument("images", nargs=-1, required=True)
@click.option("--out", help="A .csv, .tsv or .xlsx file. Default: print the answers.")
@click.option("--top-k", type=int, help="Give this many paths for each image.")
@click.option("--within", help="Only consider classes under this one.")
@decoding_options
def predict(run: str, images: tuple[str, ...], out: str | None, **decoding: Any) -> None:
    """Name the classes of image files, or of all images in folders.

    RUN is a run folder, or a .keras, .onnx or .tflite file.
    """
    from hier_zoo.inference.answer_tables import check_answer_file
    from hier_zoo.sheets import write_sheet

    if out:
        check_answer_file(Path(out))
    model = open_predictor(run)
    from hier_zoo.inference.prediction import predict_stream

    def frames() -> Iterator[Any]:
        for frame in predict_stream(model, images, **given(decoding)):
            for file, *_, error in frame.itertuples(index=False):
                if error:
                    click.echo(f"Could not read {file}: {error}.", err=True)
            yield frame.round(4)

    if out:
        write_sheet(out, frames())
        click.echo(f"Wrote {out}")
    else:
        for frame in frames():
            click.echo(frame.to_string(index=False, na_rep=""))


@main.command()
@click.argument("run")
@click.option("--out", required=True, help="A .onnx or .tflite file, or else a SavedModel's folder.")
@click.option("--int8", is_flag=True, help="Shrink the file to a quarter, and print the cost in accuracy.")
@click.option("--data", help="Labelled photos to measure that cost on.  [default: the run's held-out photos]")
@decoding_options
def export(run: str, out: str, **chosen: Any) -> None:
    """Write an ONNX file, a LiteRT file or a SavedModel, which needs no hier_zoo."""
    start_keras()
    click.echo(f"Wrote {hier_zoo.export(run, out, **given(chosen))}")


@main.command()
@click.argument("file")
@taxonomy_options
@click.option("--all", "whole", is_flag=True, help="Print the whole tree, however large.")
def taxonomy(file: str, whole: bool, **reading: Any) -> None:
    """Show how a taxonomy file is understood, or a built-in taxonomy."""
    from hier_zoo.taxonomy.description import describe_reading
    from hier_zoo.taxonomy.readers import read_file
    from hier_zoo.taxonomy.readers.reading import Reading
    from hier_zoo.taxonomy.tree import BUILTIN

    if file in BUILTIN and not Path(file).is_file():
        found = hier_zoo.Taxonomy.builtin(file)
    else:
        understood = Reading(reading["levels"], reading["on_conflict"] or "error", reading["form"])
        read_file(file, reading["sheet"], understood)
        found = hier_zoo.Taxonomy.from_reading(understood)
        click.echo(describe_reading(understood, found) + "\n")
    click.echo(found.show(None) if whole else found.show())


@main.command()
@click.argument("name", required=False)
def models(name: str | None) -> None:
    """List the models, or the options of one."""
    start_keras()
    from hier_zoo.models.registry import entry

    for listed in [name] if name else hier_zoo.list_models():
        click.echo(f"{listed:<16} {entry(listed).summary} [{entry(listed).paper}]")
    for option, default in entry(name).defaults.items() if name else ():
        click.echo(f"  {option}={default!r}")


@main.command()
@click.option("--paper", help="ba_cnn (the default) or ht_capsnet.")
@click.option("--table", type=int, help="[default: 3]")
@click.option("--profile", help="paper (the default on a GPU) or quick.")
@click.option("--data", help="A local copy of the dataset.")
@click.option("--dataset", help="Some of the table's datasets, or fashion_mnist_sample.")
@click.option("--models", help="Some of the table's models: BA-CNN,B-CNN.")
@click.option("--bt", type=click.BOOL, metavar="yes|no", help="Only rows with, or without, the BT-Strategy.")
@click.option("--seeds", help="A count, or a list such as 0-4,7.")
@click.option("--shard", help="INDEX/COUNT, from 0: this machine's share of the runs.")
@click.option("--weights", help="A local file of VGG16's weights, for the rows that start from them.")
@click.option("--out", help="Where runs and tables go.  [default: runs]")
@click.option("--results", help="A folder of result files to add these to.")
def reproduce(**chosen: Any) -> None:
    """Train the rows of a paper's table, and print them beside the published figures."""
    start_keras()
    from hier_zoo import studies

    if studies.reproduce(**given(chosen)).failed:
        sys.exit(1)


@main.command()
@click.argument("results")
@click.option("--out", help="Also write Markdown, CSV and LaTeX here.")
def tables(results: str, out: str | None) -> None:
    """Print the tables of the results in a folder, without training."""
    from hier_zoo import studies

    studies.render_tables(results, out)
