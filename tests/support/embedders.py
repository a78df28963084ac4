"""Embedding models at toy size, and the sentence-transformers library's own vectors."""

import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import save_file

from modules.environments.environment import digest
from modules.locks import locked
from modules.paths import cache_folder
from tests.support.product import MODELS
from tests.support.tiny import VOCABULARY_SIZE, tiny_tokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# The rest of what it needs is in the transformers environment.
PINS = (
    "sentence-transformers==6.3.0",
    "scikit-learn==1.9.1",
    "joblib==1.6.0",
    "cloudpickle==3.1.3",
    "narwhals==2.31.0",
)
ENCODE = """
import json, sys
sys.path.insert(0, sys.argv[1])
from sentence_transformers import SentenceTransformer
folders, texts = json.load(sys.stdin)
print(json.dumps([SentenceTransformer(f, device="cpu").encode(texts).tolist() for f in folders]))
"""
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def reference_vectors(folders, texts):
    """The library is slow to start, so its answer is kept for as long as the question holds."""
    files = [file for folder in folders for file in sorted(folder.rglob("*")) if file.is_file()]
    contents = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
    versions = PINS, torch.__version__, transformers.__version__
    kept = MODELS / "vectors" / f"{digest(contents, texts, versions, ENCODE)}.json"
    with locked(kept.with_name("lock"), lambda: None):
        if not kept.is_file():
            kept.write_text(_encode(folders, texts))
        return [np.array(rows) for rows in json.loads(kept.read_text())]


def _encode(folders, texts):
    result = subprocess.run(
        [sys.executable, "-c", ENCODE, _installed()],
        input=json.dumps([list(map(str, folders)), texts]),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def _installed():
    folder = cache_folder() / "test-sources" / PINS[0].replace("==", "-")
    with locked(Path(f"{folder}.lock"), lambda: None):
        if not folder.is_dir():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                install = ["install", "--quiet", "--no-deps", "--only-binary=:all:", *PINS]
                target = Path(scratch, "files")
                subprocess.run([sys.executable, "-m", "pip", *install, "-t", target], check=True)
                target.rename(folder)
    return folder


def tiny_embedder(folder, kind="bert", pooling=None, steps=(), files=None, **config):
    """A step is "Normalize", or a Dense layer's settings. `files` are more JSON files."""
    torch.manual_seed(0)
    settings = SIZES | {"vocab_size": VOCABULARY_SIZE, "pad_token_id": 1} | config
    described = transformers.AutoConfig.for_model(kind, **settings)
    maker = transformers.T5EncoderModel if kind == "t5" else transformers.AutoModel.from_config
    maker(described).save_pretrained(folder)
    tokenizer = transformers.TokenizersBackend(
        tokenizer_object=tiny_tokenizer("spm-always"), bos_token="<s>", pad_token="</s>"
    )
    tokenizer.save_pretrained(folder)
    pooling = {"word_embedding_dimension": 32} | (pooling or {"pooling_mode_mean_tokens": True})
    files = {"1_Pooling/config.json": pooling, **(files or {})}
    modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
    for number, step in enumerate(steps, 2):
        kind = "Dense" if isinstance(step, dict) else step
        modules.append((kind, f"{number}_{kind}"))
        if kind == "Dense":
            layer = torch.nn.Linear(step["in_features"], step["out_features"], step["bias"])
            files[f"{number}_Dense/config.json"] = step
            (folder / f"{number}_Dense").mkdir()
            tensors = {f"linear.{name}": values for name, values in layer.state_dict().items()}
            save_file(tensors, folder / f"{number}_Dense/model.safetensors")
    files["modules.json"] = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(modules)
    ]
    for name, values in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(values))
    return folder
