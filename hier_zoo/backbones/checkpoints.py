"""Published weights: getting them from the Hugging Face Hub and reading them."""

from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors

from hier_zoo.errors import InputError

CHECKPOINT = "model.safetensors"


def download(repository: str, file: str, instead: str) -> Path:
    """Fetches a file into the Hub's cache, unless it is there. `instead` says what to pass if that fails."""
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # The client's errors share no base class, and differ between its versions.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Could not download {file} from https://huggingface.co/{repository}: {reason}\n"
            f"Try again online, or pass {instead}."
        ) from error


def read_tensors(path: Path, instead: str, prefix: str = "") -> dict[str, np.ndarray]:
    """Reads the tensors of a safetensors file whose names start with `prefix`, as float32."""
    try:
        with safetensors.safe_open(path, framework="np") as file:
            names = [name for name in list(file.keys()) if name.startswith(prefix)]
            return {name: file.get_tensor(name).astype("float32", copy=False) for name in names}
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"Could not read {path}: {error}. Fetch it again, or pass {instead}.") from error
