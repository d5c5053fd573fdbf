"""Tiny datasets in the official file layouts, written from the formats' descriptions."""

import gzip
import io
import pickle
import struct
import tarfile
import zipfile

import numpy as np
from PIL import Image
from scipy.io import savemat

MARINE_PATHS = [
    ("Biota", "Macroalgae", "Canopy", "Brown", "Ecklonia"),
    ("Biota", "Macroalgae", "Canopy", "Brown", "Scytothalia"),
    ("Biota", "Sponges", "Erect", "Erect", "Erect"),
    ("Substrate", "Soft", "Sand", "Sand", "Sand"),
]


def random_splits(shape, classes, train=20, test=10):
    """Each image's mean brightness gives away its class, so a mix-up shows even after resizing."""
    rng = np.random.default_rng(0)
    splits = []
    for count in (train, test):
        labels = np.resize(classes, count)
        noise = rng.integers(0, 7, (count, *shape))
        splits.append(((labels.reshape(-1, 1, 1, 1) + noise).astype(np.uint8), labels))
    return splits


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def picture(image):
    encoded = io.BytesIO()
    Image.fromarray(image.squeeze()).save(encoded, "PNG")
    return encoded.getvalue()


def pack(archive, files):
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "w:gz") as tar:
        for name, content in files.items():
            content = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def fashion_mnist(folder, gzipped=True, **sizes):
    splits = random_splits((28, 28, 1), range(10), **sizes)
    for prefix, (images, labels) in zip(("train", "t10k"), splits, strict=True):
        files = {
            "images-idx3": struct.pack(">4I", 2051, len(images), 28, 28) + images.tobytes(),
            "labels-idx1": struct.pack(">2I", 2049, len(labels)) + bytes(labels.tolist()),
        }
        for name, content in files.items():
            packed = gzip.compress(content) if gzipped else content
            write(folder / f"{prefix}-{name}-ubyte{'.gz' * gzipped}", packed)
    return splits


def cifar(folder, classes, kind="binary", **sizes):
    (images, labels), test = splits = random_splits((32, 32, 3), range(1, classes, classes // 5), **sizes)
    if classes == 10:
        fifths = zip(np.array_split(images, 5), np.array_split(labels, 5), strict=True)
        batches = {f"data_batch_{n}": fifth for n, fifth in enumerate(fifths, 1)} | {"test_batch": test}
        root = "cifar-10-batches-" + ("bin" if kind == "binary" else "py")
    else:
        batches, root = {"train": (images, labels), "test": test}, f"cifar-100-{kind}"
    files = {}
    for name, (pixels, ids) in batches.items():
        planes = np.concatenate([pixels[..., channel].reshape(-1, 1024) for channel in range(3)], axis=1)
        if kind == "binary":
            head = [ids] if classes == 10 else [ids // 5, ids]
            files[f"{root}/{name}.bin"] = np.column_stack([*head, planes]).astype(np.uint8).tobytes()
        else:
            coarse = {} if classes == 10 else {b"coarse_labels": (ids // 5).tolist()}
            batch = {**coarse, b"labels" if classes == 10 else b"fine_labels": ids.tolist(), b"data": planes}
            files[f"{root}/{name}"] = pickle.dumps(batch, protocol=2)
    if classes == 10:
        files[f"{root}/batches.meta.txt"] = "\n".join("abcdefghij")
    pack(folder / f"cifar-{classes}-{kind}.tar.gz", files)
    return splits


def cub200(folder, **sizes):
    splits = random_splits((40, 50, 3), [0, 1, 57, 199], **sizes)
    files = dict.fromkeys(["images.txt", "image_class_labels.txt", "train_test_split.txt"], "")
    rows = [
        (flag, *row) for flag, split in zip("10", splits, strict=True) for row in zip(*split, strict=True)
    ]
    for number, (flag, image, label) in enumerate(rows, 1):
        name = f"{label + 1:03}.Bird/Bird_{number}.jpg"
        files[f"images/{name}"] = picture(image)
        files["images.txt"] += f"{number} {name}\n"
        files["image_class_labels.txt"] += f"{number} {label + 1}\n"
        files["train_test_split.txt"] += f"{number} {flag}\n"
    pack(folder / "CUB_200_2011.tgz", {f"CUB_200_2011/{name}": content for name, content in files.items()})
    return splits


def _mat(fields, rows):
    encoded = io.BytesIO()
    savemat(encoded, {"annotations": np.array([rows], dtype=[(field, object) for field in fields])})
    return encoded.getvalue()


def stanford_cars(folder, joined=False, **sizes):
    splits = random_splits((40, 50, 3), [0, 1, 123, 195], **sizes)
    if joined:
        rows = [(flag, *row) for flag, split in enumerate(splits) for row in zip(*split, strict=True)]
        named = {f"car_ims/{number:06}.jpg": row for number, row in enumerate(rows, 1)}
        pack(folder / "car_ims.tgz", {name: picture(image) for name, (_, image, _) in named.items()})
        records = [(name, np.uint8(label + 1), flag) for name, (flag, _, label) in named.items()]
        write(folder / "cars_annos.mat", _mat(["relative_im_path", "class", "test"], records))
        return splits
    annotations = {}
    for split, (images, labels) in zip(("train", "test"), splits, strict=True):
        files = {f"cars_{split}/{n:05}.jpg": picture(image) for n, image in enumerate(images, 1)}
        pack(folder / f"cars_{split}.tgz", files)
        records = [(1, np.uint8(label + 1), f"{n:05}.jpg") for n, label in enumerate(labels, 1)]
        annotations[split] = _mat(["bbox_x1", "class", "fname"], records)
    pack(folder / "car_devkit.tgz", {"devkit/cars_train_annos.mat": annotations["train"]})
    write(folder / "cars_test_annos_withlabels.mat", annotations["test"])
    return splits


def marine_tree(folder, **sizes):
    splits = random_splits((40, 50, 3), range(len(MARINE_PATHS)), **sizes)
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / "marine_images.zip", "w") as archive:
        for split, (images, labels) in zip(("train", "test"), splits, strict=True):
            lines = ["fname," + ",".join(f"label_level_{n},class_level_{n}" for n in range(5))]
            for number, (image, label) in enumerate(zip(images, labels, strict=True)):
                archive.writestr(f"marine_images/{split}{number}.jpg", picture(image))
                lines.append(f"{split}{number}.jpg," + ",".join(f"{name},0" for name in MARINE_PATHS[label]))
            write(folder / f"{split}_labels_comb.csv", "\n".join(lines))
    return splits


def everything(folder, **sizes):
    """All six datasets side by side in one folder."""
    for writer in (fashion_mnist, cub200, stanford_cars, marine_tree):
        writer(folder, **sizes)
    for classes in (10, 100):
        cifar(folder, classes, **sizes)
