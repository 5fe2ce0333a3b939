"""Runs llama.cpp's server with a small chat model, converted from the weights that its makers
publish.
"""

import json
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx2
import numpy
from gguf.utility import SafetensorsLocal
from huggingface_hub import snapshot_download

from mocks.api import Json
from sdks import Endpoint

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
WANTED = ["*.json", "model.safetensors"]
FOLDER = Path(__file__).parents[1] / ".model"
MODEL = "smollm2"
KEY = "key-of-the-llama-server"
CONTEXT = 512


def add_settings(writer: gguf.GGUFWriter, config: Json) -> None:
    """Writes the model's hyperparameters."""
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_vocabulary(writer: gguf.GGUFWriter) -> None:
    """Writes the model's tokenizer."""
    tokenizer = json.loads((FOLDER / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    gguf.SpecialVocab(FOLDER, load_merges=True).add_to_gguf(writer)


def add_weights(writer: gguf.GGUFWriter, config: Json) -> None:
    """Writes the model's tensors."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in SafetensorsLocal(FOLDER / "model.safetensors").tensors.items():
        weights = gguf.dequantize(tensor.mmap_bytes(), gguf.GGMLQuantizationType.BF16).reshape(tensor.shape)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head, where these weights pair its two halves.
            weights = weights.reshape(-1, 2, head_size // 2, tensor.shape[1]).swapaxes(1, 2)
        stored = weights.reshape(tensor.shape).astype(
            numpy.float16 if len(tensor.shape) > 1 else numpy.float32
        )
        writer.add_tensor(f"{names[name.removesuffix('.weight')]}.weight", stored)


def model_file() -> Path:
    """Returns the path of the converted model."""
    file = FOLDER / f"{REVISION}.gguf"
    if not file.exists():
        snapshot_download(REPOSITORY, revision=REVISION, local_dir=FOLDER, allow_patterns=WANTED)
        config = json.loads((FOLDER / "config.json").read_bytes())
        unfinished = file.with_suffix(".part")
        writer = gguf.GGUFWriter(unfinished, "llama")
        add_settings(writer, config)
        add_vocabulary(writer)
        add_weights(writer, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        unfinished.rename(file)
    return file


def is_ready(url: str) -> bool:
    """Returns whether the server is ready for requests."""
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health").is_success
    return False


@contextmanager
def serving(log: Path) -> Iterator[Endpoint]:
    """Runs the server until the block ends."""
    options = {
        "model": model_file(),
        "alias": MODEL,
        "api-key": KEY,
        "ctx-size": CONTEXT,
        "host": "127.0.0.1",
    }
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    # Several threads spin while they wait for each other, which on a busy machine is far slower than one.
    options |= {"port": port, "threads": 1, "parallel": 1}
    # Anthropic's API has no temperature to ask for the same answer every time.
    options["temp"] = 0
    command = [
        "llama-server",
        *(word for name, value in options.items() for word in (f"--{name}", str(value))),
    ]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            while not is_ready(url):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield Endpoint(url, KEY)
        finally:
            process.terminate()
