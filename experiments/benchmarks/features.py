"""Photos to features against PyTorch, ONNX Runtime and OpenVINO; and all of `train` against a script."""

import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import hier_zoo
from experiments.benchmarks.timing import python_seconds
from experiments.benchmarks.worker import isolated
from hier_zoo.data.images import count_cores, find_images, read_image
from hier_zoo.data.pixels import make_test_images
from hier_zoo.serving.runtimes import open_onnx

# The side of the photos, how many are timed, and each part's repository and side.
BACKBONES = {
    "siglip2_and_dinov2": (
        224,
        32,
        [("google/siglip2-base-patch16-224", 224), ("facebook/dinov2-base", 168)],
    ),
    "dinov2_small": (140, 256, [("facebook/dinov2-small", 140)]),
}
TURNS = 3


def race(backbone):
    side, count, parts = BACKBONES[backbone]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        np.save(folder / "images.npy", gather_photos(count, (side, side, 3)))
        batch = isolated("features.write_graphs", backbone, folder)
        sides = {"hier_zoo": lambda: isolated("features.time_ours", backbone, folder)}
        sides["ONNX Runtime float32"] = lambda: isolated("features.time_onnx_runtime", "float", batch, folder)
        sides["ONNX Runtime int8"] = lambda: isolated("features.time_onnx_runtime", "int8", batch, folder)
        sides["OpenVINO, its defaults"] = lambda: isolated("features.time_openvino", batch, folder)
        files = (str(folder / "images.npy"), str(folder / "features.npy"))
        for dtype in isolated("rivals.torch_photos.list_dtypes"):
            sides[f"PyTorch {dtype}"] = lambda dtype=dtype: isolated(
                "rivals.torch_photos.time_features", parts, *files, dtype
            )
        rates, features = {}, {}
        for name, time_side in sides.items():
            rates[name] = time_side()
            features[name] = np.load(folder / "features.npy")
    print(f"{backbone}: photos a second; our ratio to that; cosine with the features of PyTorch float32")
    for name, rate in rates.items():
        cosine = measure_cosine(features[name], features["PyTorch float32"])
        print(f"  {name:<24}{rate:7.1f}{rates['hier_zoo'] / rate:7.2f}{cosine:9.4f}", flush=True)


def race_whole_command():
    photos = os.environ.get("PHOTOS") or sys.exit("Set PHOTOS to a folder of JPEGs in train/ and test/.")
    for label in ("hier-zoo train", "The same again"):
        with tempfile.TemporaryDirectory() as run:
            ours = python_seconds(
                "-m", "hier_zoo", "train", photos, "--out", run, "--on-conflict", "majority"
            )
            metrics = json.loads(Path(run, "metrics.json").read_bytes())["metrics"]
        print(f"{label}  {ours:.0f} s, exact match {metrics['exact_match']:.4f}", flush=True)
    began = time.perf_counter()
    accuracy = isolated("rivals.torch_photos.fit_probe", photos)
    print(f"PyTorch script  {time.perf_counter() - began:.0f} s, accuracy {accuracy:.4f}", flush=True)


def gather_photos(count, shape):
    """Takes photos from the folder that `PHOTOS` names, or else makes some up."""
    if not os.environ.get("PHOTOS"):
        return make_test_images(count, shape)
    files = list(find_images([Path(os.environ["PHOTOS"])]))
    return np.stack(
        [read_image(files[row], shape) for row in np.linspace(0, len(files) - 1, count, dtype=int)]
    )


def measure_cosine(first, second):
    first, second = (table.reshape(len(table), -1) for table in (first, second))
    return np.mean(
        np.sum(first * second, axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)
    )


def build(backbone):
    shape = (*[BACKBONES[backbone][0]] * 2, 3)
    options = {"backbone": backbone, "weights": "imagenet", "frozen": True, "input_shape": shape}
    return hier_zoo.build("flat_cnn", hier_zoo.Taxonomy.builtin("cifar10"), **options)


def write_graphs(backbone, folder):
    """The two runtimes get our float32 graph, in which they fuse what they can. Returns its batch size."""
    from onnxruntime.quantization import quantize_dynamic

    from hier_zoo.models.frozen import make_extractor
    from hier_zoo.serving.int8_backbone import convert_extractor

    graph = convert_extractor(make_extractor(build(backbone)))
    (folder / "float.onnx").write_bytes(graph.serialize())
    quantize_dynamic(folder / "float.onnx", folder / "int8.onnx", ["MatMul"], per_channel=True)
    return graph.batch_size


def time_extraction(extract, folder):
    images = np.load(folder / "images.npy")
    extract(images[:4])
    seconds = []
    for _ in range(TURNS):
        began = time.perf_counter()
        features = extract(images)
        seconds.append(time.perf_counter() - began)
    np.save(folder / "features.npy", features)
    return len(images) / statistics.median(seconds)


def time_ours(backbone, folder):
    from hier_zoo.models.frozen import FrozenBackbone

    model = build(backbone)
    model.int8_features = True
    frozen = FrozenBackbone(model)
    return time_extraction(lambda images: np.concatenate(list(frozen.compute_batches(images))), folder)


def time_batches(run, batch_size, folder):
    """A batch to a core, as ours does, which is faster than a runtime's own threads."""
    with ThreadPoolExecutor(count_cores()) as pool:

        def extract(images):
            return np.concatenate(list(pool.map(run, np.split(images, len(images) // batch_size))))

        return time_extraction(extract, folder)


def time_onnx_runtime(graph, batch_size, folder):
    run = open_onnx(folder / f"{graph}.onnx", threads=1)
    return time_batches(lambda images: run(images)["features"], batch_size, folder)


def time_openvino(batch_size, folder):
    from hier_zoo.serving.feature_runners import import_openvino

    compiled = import_openvino().compile_model(folder / "float.onnx", "CPU", {"NUM_STREAMS": count_cores()})
    return time_batches(lambda images: compiled.create_infer_request().infer(images)[0], batch_size, folder)
