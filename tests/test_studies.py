import functools
import inspect
import json
import re
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import official_layouts as layouts
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.stats import wilcoxon

import hier_zoo
from hier_zoo.cli import main
from hier_zoo.errors import InputError
from hier_zoo.studies import STUDIES, compare, measures, planning, profiles, render_tables, reproduce

pytestmark = pytest.mark.filterwarnings("ignore:This copy of")
TABLE3 = STUDIES["ba_cnn_table3"]


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies")
    layouts.everything(folder)
    return folder


def test_the_studies_have_the_papers_sizes():
    assert [len(study.rows) for study in STUDIES.values()] == [364, 12, 12, 12, 11, 18, 30, 30, 30, 4, 48]
    grid = Counter(row.dataset for row in STUDIES["ba_cnn_table2"].rows)
    assert grid == {"cifar10": 126, "cifar100": 98, "fashion_mnist": 140}


@pytest.mark.parametrize("study", STUDIES.values(), ids=STUDIES)
@pytest.mark.parametrize("profile", profiles.PROFILES)
def test_every_run_has_valid_settings_and_its_own_folder(study, profile):
    from hier_zoo.training.settings import resolve_recipe

    trials = planning.plan(study, profile)
    assert len({(trial.row.dataset, trial.folder) for trial in trials}) == len(trials)
    images, taxonomy = np.zeros((1, 32, 32, 3), np.uint8), hier_zoo.Taxonomy.builtin("cifar10")
    data = hier_zoo.Dataset.from_arrays(images, [0], taxonomy, name="cifar10")
    for row in study.rows[:48]:
        recipe = resolve_recipe(
            row.builder, data, f"{study.paper}_paper", profiles.choose_overrides(study, row, profile)
        )
        pretrained = study.paper == "ba_cnn" and study.table != 6
        pretrained |= row.builder == "ht_capsnet" and study.table != 5
        assert (recipe.options.get("weights") == "imagenet") == (pretrained and profile == "paper")


@pytest.mark.parametrize(
    ("seeds", "meant"), [(3, [0, 1, 2]), ("2", [0, 1]), ("3,", [3]), ([3], [3]), ("0-2, 7 7", [0, 1, 2, 7])]
)
def test_seeds(seeds, meant):
    assert planning.parse_seeds(seeds) == meant


@pytest.mark.parametrize(
    ("models", "meant"),
    [("BA-CNN", {"BA-CNN"}), ("ba_cnn", {"BA-CNN", "BA-CNN*"}), ("flat cnn, b_cnn", {"Flat CNN", "B-CNN"})],
)
def test_models(models, meant):
    assert {trial.row.model for trial in planning.plan(TABLE3, "paper", models=models)} == meant


def test_a_bt_setting_keeps_its_rows_and_the_flat_model():
    trials = planning.plan(TABLE3, "paper", models="flat_cnn,ba_cnn", bt=False, seeds=1)
    assert [trial.label for trial in trials] == ["Flat CNN, seed 0", "BA-CNN, without BT, seed 0"]


@pytest.mark.parametrize("count", [1, 7, 200])
def test_shards_cover_every_run_once(count):
    trials = planning.plan(TABLE3, "paper")
    assert len(trials) == 120
    assert [
        trial for index in range(count) for trial in planning.take_shard(trials, f"{index}/{count}")
    ] == trials


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": 9}, "Choose from: 2, 3"),
        ({"paper": "ht_capsnets"}, "Did you mean 'ht_capsnet'"),
        ({"profile": "fast"}, "Unknown profile"),
        ({"models": "bacnn"}, "Did you mean"),
        ({"dataset": "cifar100"}, "Choose from: cifar10, fashion_mnist_sample"),
        ({"models": "BA-CNN*", "bt": False}, r"only as: BA-CNN\*, with BT"),
        ({"bt": "no"}, "True or False"),
        ({"weights": "vgg16.h5"}, "no weights file vgg16.h5"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": "5-2"}, "seeds must be"),
        ({"seeds": 10**20}, "seeds must be"),
        ({"shard": "8/8"}, "shard must be"),
        ({}, "(?s)cifar-10-binary.*make reproduce-table3 DATASET=fashion_mnist_sample"),
        ({"paper": "ht_capsnet"}, "PAPER=ht_capsnet DATASET=stanford_cars"),
    ],
)
def test_bad_choices_and_missing_data_stop_before_training(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        reproduce(data=tmp_path, out=tmp_path / "runs", **options)
    assert not (tmp_path / "runs").exists()


def test_cross_validation_never_sees_the_test_split(copies):
    study, data = STUDIES["ba_cnn_table2"], hier_zoo.load_dataset("cifar10", path=copies)
    held = []
    for trial in planning.plan(study, "paper", dataset="cifar10")[:5]:
        fold = profiles.select_data(study, trial, "paper", data)
        assert sorted(map(bytes, [*fold.train.images, *fold.test.images])) == sorted(
            map(bytes, data.train.images)
        )
        held += map(bytes, fold.test.images)
    assert sorted(held) == sorted(map(bytes, data.train.images))


@pytest.fixture
def train_calls(monkeypatch):
    """Replaces training by a run that took an hour on two machines, and collects its arguments."""
    calls = []

    def train(model, data, **arguments):
        calls.append(arguments)
        metrics = dict.fromkeys(["exact_match", "consistency", "h_f1", "parameters"], 0.5)
        return SimpleNamespace(
            metrics=metrics | {"train_seconds": 3600},
            machines=["first (jax)", "second (jax)"],
        )

    monkeypatch.setattr(hier_zoo.training, "train", train)
    return calls


def test_the_command_picks_one_row_at_the_papers_protocol(copies, tmp_path, train_calls):
    choices = ["--profile", "paper", "--models", "BA-CNN", "--bt", "No", "--seeds", "1"]
    folders = ["--data", copies, "--out", tmp_path, "--results", tmp_path / "results"]
    assert CliRunner().invoke(main, ["reproduce", *choices, *map(str, folders)]).exit_code == 0
    [arguments] = train_calls
    assert arguments.pop("out").match("ba_cnn_table3/paper/cifar10-*/ba-cnn-without-bt-seed-0")
    assert arguments == {"recipe": "ba_cnn_paper", "seed": 0, "keep_model": False, "bt_strategy": False}
    results = pd.read_csv(tmp_path / "results" / "ba_cnn_table3.csv")
    assert set(results["bt_strategy"]) == {False}
    assert set(results["hardware"]) == {"first (jax) then second (jax)"}


def test_the_time_left_follows_the_finished_runs(copies, tmp_path, train_calls, capsys):
    reproduce(profile="paper", models="flat_cnn", seeds=3, data=copies, out=tmp_path)
    assert re.findall(r"about (\S+) left", capsys.readouterr().out) == ["2:00:00", "1:00:00"]


@pytest.mark.parametrize(
    ("choices", "starts_from_vgg16"),
    [
        ({"table": 3}, True),
        ({"table": 3, "profile": "quick"}, False),
        ({"table": 5}, False),
        ({"table": 6}, False),
    ],
)
def test_local_weights_reach_only_rows_that_start_from_vgg16(
    copies, tmp_path, train_calls, choices, starts_from_vgg16
):
    file = tmp_path / "vgg16.h5"
    file.touch()
    call = {"profile": "paper", "models": "flat_cnn", "seeds": 1, "data": copies, "out": tmp_path, **choices}
    outcome = reproduce(**call, weights=file)
    assert train_calls[0].get("weights") == (str(file) if starts_from_vgg16 else None)
    assert "vgg16" not in "".join(outcome.results["protocol"])


def test_a_row_resumes_with_the_weights_that_began_it(copies, tmp_path, train_calls):
    file = tmp_path / "vgg16.h5"
    file.touch()
    call = {"profile": "paper", "models": "flat_cnn", "seeds": 1, "data": copies, "out": tmp_path}
    reproduce(**call)
    folder = train_calls.pop()["out"]
    (folder / "ba_cnn_table3.csv").unlink()
    record = {"format_version": 1, "settings": {"options": {"weights": "imagenet"}}}
    (folder / "run.json").write_text(json.dumps(record))
    [cause] = reproduce(**call, weights=file).failed.values()
    assert "--weights imagenet" in cause and not train_calls
    assert not reproduce(**call, weights="imagenet").failed and len(train_calls) == 1


def test_a_study_survives_a_failed_run_resumes_and_keeps_no_model(copies, tmp_path, monkeypatch, capsys):
    train, trained, failing = hier_zoo.training.train, [], {1}

    def flaky(*args, seed, **options):
        trained.append(seed)
        if seed in failing:
            raise MemoryError("out of memory")
        return train(*args, seed=seed, **options | {"epochs": 1})

    monkeypatch.setattr(hier_zoo.training, "train", flaky)
    call = {"table": 6, "profile": "quick", "data": copies, "models": "flat_cnn", "out": tmp_path / "runs"}
    first = reproduce(**call, seeds=[1, 0])
    assert [cause.partition(" (")[0] for cause in first.failed.values()] == ["out of memory"]
    assert set(first.results["seed"]) == {"0"}
    printed = capsys.readouterr()
    assert printed.out.index("[1/2]") < printed.out.index("NOT A REPRODUCTION")
    assert "Epoch 1/1" in printed.err

    run = hier_zoo.Run.open(next(first.folder.glob("cifar10-*/flat-cnn-seed-0")))
    assert first.results.set_index("metric")["value"]["accuracy_level3"] == run.metrics["accuracy_level3"]
    assert not [*tmp_path.rglob("*.keras"), *tmp_path.rglob("checkpoint*")]

    kept = tmp_path / "results" / "ba_cnn_table6.csv"
    kept.parent.mkdir()
    first.results.assign(profile="paper", value=0.5).to_csv(kept, index=False)
    reproduce(**call, seeds=2, results=kept.parent)
    assert trained == [1, 0, 1]
    assert pd.read_csv(kept).groupby("profile").size().to_dict() == {"paper": 7, "quick": 7}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ba_cnn_table2", {"dataset": "cifar100", "shard": "0/16"}),
        ("ba_cnn_table3", {"models": "BA-CNN*"}),
        ("ba_cnn_table4", {"models": "h_cnn"}),
        ("ba_cnn_table5", {"models": "add_net"}),
        ("ba_cnn_table7", {"models": "b_cnn", "dataset": "cifar10"}),
        ("ht_capsnet_table1", {"models": "CapsNet"}),
        ("ht_capsnet_table2", {"models": "H-CNN", "dataset": "cifar10"}),
        ("ht_capsnet_table3", {"models": "HT-CapsNet-no-mask"}),
        ("ht_capsnet_table4", {"shard": "3/4"}),
        ("ht_capsnet_table5", {"dataset": "cifar100", "shard": "0/4"}),
    ],
)
def test_each_study_end_to_end(copies, tmp_path, name, options):
    study = STUDIES[name]
    outcome = reproduce(study.paper, study.table, profile="quick", data=copies, out=tmp_path, **options)
    assert not outcome.failed
    summary = render_tables(tmp_path)[name]
    assert set(summary["metric"]) == set(study.metrics)
    assert np.isfinite(summary["ours"]).all()
    assert study.folds or summary["published"].notna().any()


@pytest.mark.slow
def test_other_pixels_never_reuse_finished_runs(tmp_path):
    for images in (20, 25):
        shutil.rmtree(tmp_path / "data", ignore_errors=True)
        layouts.cifar(tmp_path / "data", 10, train=images)
        outcome = reproduce(table=6, profile="quick", data=tmp_path / "data", models="flat_cnn", out=tmp_path)
        assert set(outcome.results["train_images"]) == {str(images)}
    assert len(list(outcome.folder.glob("cifar10-*"))) == 2


@pytest.mark.slow
def test_costs_match_the_published_table7():
    model = hier_zoo.build("b_cnn", hier_zoo.Taxonomy.builtin("cifar10"), branch_units=32)
    assert measures.count_flops(model) / 1e8 == pytest.approx(6.27, abs=0.01)
    memory = (128 * 4 * measures.count_layer_outputs(model) + model.count_params()) / 2**20
    assert memory == pytest.approx(308.28, abs=0.05)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ("ba_cn", {}, "Did you mean 'ba_cnn'"),
        ("resnet50", {}, "backbone='resnet50'"),
        ("ht_capsnet", {"dropout": 0.2}, "dropout"),
        ("resnet18", {}, "backbone='resnet18'"),
        ("ba_cnn", {"seed": 1}, "seeds="),
    ],
)
def test_compare_checks_everything_first(tmp_path, models, options, message):
    with pytest.raises(InputError, match=message):
        compare(models, "fashion_mnist_sample", out=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_compare_loads_photos_at_the_size_that_train_would(tmp_path, monkeypatch):
    for number in range(20):
        file = tmp_path / "ab"[number % 2] / f"{number}.png"
        file.parent.mkdir(exist_ok=True)
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (100, 100, 3), np.uint8)).save(file)

    @functools.wraps(hier_zoo.training.train)
    def train(model, data, **arguments):
        return SimpleNamespace(metrics={"exact_match": 0.5, "side": data.input_shape[0]})

    monkeypatch.setattr(hier_zoo.training, "train", train)
    assert compare("b_cnn", tmp_path, backbone_size=96)["side"].tolist() == [96, 96]


@pytest.mark.parametrize("function", [reproduce, compare, hier_zoo.predict, hier_zoo.evaluate])
def test_help_describes_every_option(function):
    described = re.findall(r"(?m)^    (\w+): ", inspect.getdoc(function).partition("Returns:")[0])
    assert described == list(inspect.signature(function).parameters)


@pytest.mark.slow
def test_compare_shares_split_backbone_and_budget(tmp_path):
    data = hier_zoo.load_dataset("fashion_mnist_sample").subset(train=100, test=50)
    table = compare(["hd_capsnet"], data, seeds=2, out=tmp_path, recipe="paper", epochs=1, width=0.0625)
    assert table["model"].tolist() == ["flat_cnn", "hd_capsnet"]
    runs = [hier_zoo.Run.open(folder) for folder in sorted(tmp_path.glob("*-seed*"))]
    for part, name in (("data", "train_fingerprint"), ("options", "backbone"), ("recipe", "batch_size")):
        assert len({run.settings[part][name] for run in runs}) == 1
    scores = np.reshape([run.metrics["exact_match"] for run in runs], (2, 2)).mean(axis=1)
    assert pd.read_csv(tmp_path / "comparison.csv")["exact_match_gain"][1] == pytest.approx(
        scores[1] - scores[0]
    )
    per_seed = pd.read_csv(tmp_path / "runs.csv")["exact_match"].to_numpy()
    assert per_seed.tolist() == pytest.approx([run.metrics["exact_match"] for run in runs])
    assert table["exact_match_p"][1] == pytest.approx(wilcoxon(per_seed[2:], per_seed[:2]).pvalue)
    assert f"{scores[1]:.4f}" in (tmp_path / "comparison.tex").read_text().partition(r"hd\_capsnet")[2]
