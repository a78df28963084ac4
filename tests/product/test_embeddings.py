"""/v1/embeddings through OpenAI's client, against the sentence-transformers library's vectors."""

import numpy as np
import openai
import pytest
from openai.types import EmbeddingCreateParams

from loaders.engines.transformers.embedder import open_embedder
from loaders.protocol import Load
from modules.api.embeddings import EmbeddingBody
from tests.support.embedders import MINILM, reference_vectors, tiny_embedder
from tests.support.models import write_gguf
from tests.support.product import Server, real_model

TEXTS = [
    "The cat sat on the mat.",
    "  A Kitten rests on a RUG  ",
    "naïve café, 日本語のテキスト, 🦊 and [SEP] as text\r\n",
    "Interest rates rose again. " * 6,
    "a",
]
OLD_POOLINGS = ["cls_token", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens"]
TANH = {"in_features": 128, "out_features": 16, "bias": True}
PLAIN = {"in_features": 32, "out_features": 8, "bias": False}
PLAIN["activation_function"] = "torch.nn.modules.linear.Identity"
PROMPTED = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
KINDS = {
    "bert": {
        "pooling": {f"pooling_mode_{name}": True for name in OLD_POOLINGS}
        | {"pooling_mode_mean_tokens": False},
        "steps": [TANH],
        "files": {"sentence_bert_config.json": {"max_seq_length": 400, "do_lower_case": True}},
    },
    "t5": {"steps": [PLAIN, "Normalize"], "d_ff": 16},
    "llama": {
        "pooling": {"pooling_mode": "lasttoken"},
        "steps": ["Normalize"],
        "files": {"config_sentence_transformers.json": PROMPTED},
        "intermediate_size": 16,
    },
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    tiny = tmp_path_factory.mktemp("embedders")
    made = {kind: tiny_embedder(tiny / kind, kind, **KINDS[kind]) for kind in KINDS}
    return {MINILM: real_model(MINILM), **made}


@pytest.fixture(scope="module")
def references(folders):
    return dict(zip(folders, reference_vectors(folders.values(), TEXTS), strict=True))


@pytest.fixture(scope="module")
def server(folders, tiny_llama, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    (data / "models" / MINILM).parent.mkdir(parents=True)
    (data / "models" / MINILM).symlink_to(folders[MINILM])
    write_gguf(data / "models/small.gguf", "bert", {"{}.attention.causal": False})
    chat = ["--model", tiny_llama, "--ctx-size", 512, "--loader", "llama.cpp"]
    with Server("--no-ui", *chat, data=data) as server:
        yield server


@pytest.fixture(scope="module")
def embed(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
    with client:
        yield lambda input, model=MINILM, **more: client.embeddings.create(
            input=input, model=model, **more
        )


def rows(response):
    assert [item.index for item in response.data] == list(range(len(response.data)))
    return np.array([item.embedding for item in response.data])


def test_an_unknown_name_goes_to_the_only_embedding_model_and_chats_stay_with_theirs(server, embed):
    assert embed("Hi", "text-embedding-3-small").model == MINILM
    assert server.chat("Hi", max_tokens=1).json()["model"] == "tiny-llama"
    assert server.http.get("/health").json()["model"] == "tiny-llama"
    assert MINILM in [model["id"] for model in server.http.get("/v1/models").json()["data"]]


@pytest.mark.parametrize("encoding", ["float", openai.omit])  # the client then asks for base64
def test_the_vectors_are_the_librarys_own(embed, references, encoding):
    vectors = rows(embed(TEXTS, encoding_format=encoding))
    np.testing.assert_allclose(vectors, references[MINILM], atol=1e-6)
    assert vectors[0] @ vectors[1] > 0.5 > 0.1 > vectors[0] @ vectors[3]


@pytest.mark.parametrize("kind", KINDS)
def test_other_poolings_layers_and_architectures_match_too(folders, references, kind):
    model = open_embedder(Load("", str(folders[kind]), 400, 1, settings={"dtype": "float32"}))
    vectors = model.embed([model.prepare(text) for text in TEXTS])
    np.testing.assert_allclose(vectors, references[kind], atol=1e-5)


def test_every_form_of_input_gives_the_same_vector_and_count(embed, references):
    tokens = [1996, 4937, 2938, 2006, 1996, 13523, 1012]
    for form in (TEXTS[0], [TEXTS[0]], tokens, [tokens], [[101, *tokens, 102]]):
        response = embed(form, user="someone")
        np.testing.assert_allclose(rows(response), references[MINILM][:1], atol=1e-6)
        assert (response.usage.prompt_tokens, response.usage.total_tokens) == (9, 9)


def test_fewer_dimensions_are_the_first_ones_at_length_one(embed, references):
    cut = references[MINILM][:, :64]
    expected = cut / np.linalg.norm(cut, axis=1, keepdims=True)
    np.testing.assert_allclose(rows(embed(TEXTS, dimensions=64)), expected, atol=1e-6)


def test_a_batch_of_many_forwards_keeps_its_order(embed, references):
    np.testing.assert_allclose(
        rows(embed(TEXTS * 12)), np.tile(references[MINILM], (12, 1)), atol=1e-6
    )


def test_the_longest_input_is_taken_and_a_longer_one_is_refused_with_both_counts(embed):
    assert embed("word " * 254).usage.prompt_tokens == 256
    with pytest.raises(openai.BadRequestError, match=r"input\[1\] has 257 tokens.*256") as raised:
        embed(["short", "word " * 255])
    assert raised.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"input": ""}, "input"),
        ({"input": []}, "input"),
        ({"input": ["a", ""]}, r"input\[1\]"),
        ({"input": ["a", 1]}, "input"),
        ({"input": [[]]}, r"input\[0\]"),
        ({"input": [5, 10**30]}, "go from 0 to 30521"),
        ({"input": ["a"] * 2049}, "2048 items, not 2049"),
        ({"input": "a", "dimensions": 385}, "only 384"),
        ({"input": "a", "dimensions": 0}, "dimensions"),
        ({"input": "a", "encoding_format": "hex"}, "encoding_format"),
        ({"input": "a", "extra_body": {"truncate": True}}, "truncate is not a field"),
        ({"input": "a", "model": "tiny-llama"}, "tiny-llama, which is a chat model"),
        ({"input": "a", "model": "small"}, "in GGUF, which Loadstone cannot run"),
    ],
)
def test_what_cannot_be_done_is_a_400_that_says_why(embed, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        embed(**fields)


def test_an_embedding_model_does_not_chat(server):
    response = server.chat("Hi", model=MINILM)
    assert response.status_code == 400
    assert "is an embedding model" in response.json()["error"]["message"]


def test_every_field_of_the_client_is_declared():
    assert EmbeddingCreateParams.__annotations__.keys() == EmbeddingBody.model_fields.keys()
