"""Texts, images and recordings, sent to the server of an `hf:` model."""

import io
import json
from base64 import b64decode
from pathlib import Path
from types import SimpleNamespace as Fields

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import percore
from percore.commands.deploy import traffic
from percore.commands.deploy.verifier import Verifier
from percore_workers.deployed import manifest
from support.running import brief
from support.served import running

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "sat", "private"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 4)).astype(np.float32)
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


def write_json(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))


def embedder(*modules):
    """Write a repository whose model gives each token its row of TABLE."""
    write_json("hub/config.json", {"model_type": "bert"})
    steps = ("Transformer", *modules)
    listed = [{"type": f"sentence_transformers.models.{step}", "path": step} for step in steps]
    write_json("hub/modules.json", listed)
    write_json("hub/sentence_bert_config.json", {"max_seq_length": 6, "do_lower_case": True})
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_padding(length=8)
    tokenizer.save("hub/tokenizer.json")
    ids = onnx.helper.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, ["batch", "n"])
    states = onnx.helper.make_tensor_value_info("last_hidden_state", 1, ["batch", "n", 4])
    gather = onnx.helper.make_node("Gather", ["table", "input_ids"], ["last_hidden_state"])
    table = onnx.numpy_helper.from_array(TABLE, "table")
    graph = onnx.helper.make_graph([gather], "embedder", [ids], [states], [table])
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets), "hub/model.onnx")
    return "hf:hub"


@pytest.fixture
def without_transformers(monkeypatch, forked_children):
    """`deploy` then takes tokenizer.json as it is, which spares a test seconds of imports."""
    monkeypatch.setattr("percore.commands.deploy.processing._SAVE_TOKENIZER", "")


def test_texts_are_truncated_pooled_and_normalised_as_the_models_files_say(without_transformers):
    import openai

    model, weight = embedder("Pooling", "Dense", "Normalize"), TABLE[:3].repeat(2, axis=1)
    modes = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    write_json("hub/Pooling/config.json", modes)
    write_json("hub/Dense/config.json", {"activation_function": "torch.nn.modules.activation.Tanh"})
    save_file({"linear.weight": weight}, "hub/Dense/model.safetensors")

    def embedding(*ids):
        vector = np.tanh(weight @ np.concatenate([TABLE[ids[0]], TABLE[list(ids)].mean(axis=0)]))
        return pytest.approx(vector / np.linalg.norm(vector), abs=1e-5)

    percore.deploy(brief(model, sizes="n=2,5", batch=2), out="out")
    assert "torch" not in Path("out/requirements.txt").read_text()
    with running("out") as server:
        assert server.ask({"text": "The CAT"})[1]["outputs"]["embedding"] == embedding(5, 6)
        texts = ["sat", "cat " + " " * 500 + "sat " * 100_000]
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key="unused")
        for form in ({}, {"encoding_format": "float"}):
            reply = client.embeddings.create(model="any", input=texts, **form)
            assert [item.embedding for item in reply.data] == [embedding(7), embedding(6, *[7] * 5)]
            assert reply.usage.total_tokens == 7
        for request in ({"input": [[1, 2]]}, {"input": []}, {"input": "cat", "dimensions": 2}):
            assert server.ask(request, "/v1/embeddings")[0] == 400
        assert server.ask({"text": ["cat"] * 257})[0] == 413
        assert server.ask({"text": "a" * 300_000})[0] == 413
        assert server.ask(b"\xff\xd8\xff")[0] == 422


def test_a_pooling_that_no_file_states_is_never_passed_off_as_the_models(without_transformers):
    result = brief(embedder("Pooling"), shape="n=4")
    write_json("hub/Pooling/config.json", {"pooling_mode": "mean"})
    with pytest.raises(percore.UsageError, match="whose own files name no pooling"):
        percore.deploy(result, out="stated", pooling="cls")
    Path("hub/modules.json").unlink()
    assert "--pooling" in percore.deploy(result, out="plain").notes[0]
    with running("plain") as server:
        mean = pytest.approx(TABLE[[5, 6]].mean(axis=0), abs=1e-5)
        assert server.ask({"text": "the cat"})[1]["outputs"] == {"mean_of_tokens": mean}
        assert server.ask({"input": "the cat"}, "/v1/embeddings")[0] == 404
    percore.deploy(result, out="cls", pooling="CLS")
    assert "cls pooling, and are not normalised" in Path("cls/README.md").read_text()
    with running("cls") as server:
        [item] = server.ask({"input": "the cat"}, "/v1/embeddings")[1]["data"]
        assert item["embedding"] == pytest.approx(TABLE[5], abs=1e-5)


@pytest.mark.parametrize("kind", ["image", "audio"])
def test_a_server_that_decodes_files_is_never_verified_on_made_up_ones(kind):
    model = Fields(part=None, path="/predict", real_inputs="")
    with pytest.raises(percore.UsageError, match=f"decodes {kind} files.* as --request"):
        traffic.requests_for([model], [{"takes": kind}])


def test_a_step_that_the_server_cannot_reproduce_is_never_left_out(without_transformers):
    model = embedder("Pooling", "LayerNorm")
    write_json("hub/Pooling/config.json", {"pooling_mode": "mean"})
    [note] = percore.deploy(brief(model, shape="n=4"), out="out").notes
    assert "takes only arrays" in note and "LayerNorm" in note
    assert manifest.read("out")["models"][0]["routes"] == ["/predict"]


@pytest.fixture
def sent(monkeypatch):
    """The bodies that `--verify` measures with."""
    bodies, requests_for = [], traffic.requests_for

    def spy(*arguments):
        requests = requests_for(*arguments)
        bodies.extend(post.body for posts in requests for post in posts)
        return requests

    monkeypatch.setattr(traffic, "requests_for", spy)
    return bodies


def arrays_sent(bodies, name):
    packed = [json.loads(body)["inputs"][name] for body in bodies]
    return [np.frombuffer(b64decode(each["base64"]), each["dtype"]).tolist() for each in packed]


@pytest.fixture
def unmeasured(monkeypatch):
    """`--verify` then makes its requests, and starts no server."""

    def verify(verifier, folder, gaps):
        verifier._traffic(manifest.read(folder))
        raise InterruptedError

    def deploy(result):
        with pytest.raises(InterruptedError):
            percore.deploy(result, verify=True)

    monkeypatch.setattr(Verifier, "verify", verify)
    return deploy


def test_verify_never_lets_the_server_cut_the_measured_length(
    without_transformers, sent, unmeasured
):
    model = embedder("Pooling")
    write_json("hub/Pooling/config.json", {"pooling_mode": "mean"})
    result = brief(model, sizes="n=2:3,20:1")
    assert "cut at 6 tokens" in percore.deploy(result, out="out").notes[0]
    unmeasured(result)
    lengths = list(map(len, arrays_sent(sent, "input_ids")))
    assert set(lengths) == {2, 20} and np.mean(lengths) == pytest.approx(6.5, abs=0.05)


@pytest.mark.parametrize("settings", [{}, {"batch": 1}, {"batch": 2}, {"batch": 8}])
def test_verify_sends_every_real_row_since_the_work_may_depend_on_it(settings, sent, unmeasured):
    embedder()
    ids = np.arange(15, dtype=np.int32).reshape(5, 3) % 7
    np.savez("rows.npz", input_ids=ids)
    unmeasured(brief("hub/model.onnx", inputs="rows.npz", **settings))
    assert sorted(arrays_sent(sent, "input_ids")) == sorted(ids.tolist())


def test_verify_sends_real_token_ids_as_their_own_texts(without_transformers, sent, unmeasured):
    model = embedder("Pooling")
    write_json("hub/Pooling/config.json", {"pooling_mode": "mean"})
    tokenizer = Tokenizer.from_file("hub/tokenizer.json")
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save("hub/tokenizer.json")
    Path("rows").mkdir()
    # The last two have no text: one lacks its separators, and the other would be cut.
    rows = [[2, 6, 7, 3], [2, 8, 3, 5, 6, 3], [6, 7], [2, 5, 5, 5, 5, 5, 3]]
    for number, ids in enumerate(rows):
        np.savez(f"rows/{number}.npz", input_ids=np.array([ids]))
    unmeasured(brief(model, inputs="rows", batch=1))
    texts = [json.loads(body) for body in sent if b"inputs" not in body]
    pair = {"text": "private", "text_pair": "the cat"}
    assert sorted(texts, key=len) == [{"text": "cat sat"}, pair]
    arrays = arrays_sent([body for body in sent if b"inputs" in body], "input_ids")
    assert sorted(arrays, key=len) == rows[2:]


def test_rows_beyond_the_clients_memory_are_sampled_in_their_mix(monkeypatch, sent, unmeasured):
    embedder()
    Path("rows").mkdir()
    for row in range(100):
        np.savez(f"rows/{row:03}.npz", input_ids=np.full((1, 2 if row < 75 else 5), 1 + row % 8))
    monkeypatch.setattr("percore.artifacts.request_bodies.MOST_BYTES", 2500)
    unmeasured(brief("hub/model.onnx", inputs="rows", batch=1))
    items = arrays_sent(sent, "input_ids")
    assert 15 < len(items) < 30 and len({item[0] for item in items}) > 4
    assert sum(len(item) == 5 for item in items) == pytest.approx(len(items) / 4, abs=1)


@pytest.mark.slow
def test_verify_sends_texts_of_the_measured_lengths_or_the_given_bodies(sent):
    model = embedder("Pooling")
    write_json("hub/Pooling/config.json", {"pooling_mode": "mean"})
    write_json("hub/tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"})
    result = brief(model, sizes="n=2:3,5:1")
    assert not percore.deploy(result, verify=True, budget=3).verification.cases[0].error
    lengths = [len(json.loads(body)["text"].split()) for body in sent]
    assert set(lengths) == {2, 5} and np.mean(lengths) == pytest.approx(2.75, abs=0.05)
    write_json("body.json", {"words": "cat"})
    served = percore.deploy(result, verify=True, request="body.json").verification.cases[0]
    assert 'give \\"text\\"' in served.error


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_reranker_gives_the_scores_of_transformers_and_is_verified_on_the_users_pairs(sent):
    import transformers

    config = transformers.BertConfig(
        vocab_size=len(WORDS),
        num_labels=1,
        max_position_embeddings=12,
        initializer_range=1.0,
        **SMALL,
    )
    transformers.BertForSequenceClassification(config).save_pretrained("hub")
    Path("hub/vocab.txt").write_text("\n".join(WORDS))
    pairs = [{"text": "private cat", "text_pair": text} for text in ("sat", "the Cat " * 20)]
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    result = brief("hf:hub", inputs="pairs.jsonl")
    assert percore.deploy(result, out="out", verify=True, budget=3).verification.cases[0].throughput
    assert sorted(map(json.loads, sent), key=str) == pairs
    files = [file for file in Path("out").rglob("*") if file.is_file()]
    assert not any(b"private cat" in file.read_bytes() for file in files)
    classify = transformers.pipeline("text-classification", "hub")
    scores = [classify(pair, truncation=True, max_length=12)["score"] for pair in pairs]
    with running("out") as server:
        texts = [pair["text_pair"] for pair in pairs]
        ranking = server.ask({"query": "private cat", "texts": texts}, "/rerank")[1]
    assert [entry["index"] for entry in ranking] == np.argsort(scores)[::-1].tolist()
    assert [entry["score"] for entry in ranking] == pytest.approx(sorted(scores)[::-1], abs=1e-4)


def assert_same_labels(answer, expected):
    status, content = answer
    assert status == 200, content
    assert content["labels"] == [pytest.approx(entry, abs=1e-4) for entry in expected]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_an_image_gets_the_labels_of_transformers_and_a_folder_of_them_is_measured(sent):
    import transformers
    from PIL import Image

    config = transformers.ViTConfig(image_size=32, num_labels=7, initializer_range=1.0, **SMALL)
    transformers.ViTForImageClassification(config).save_pretrained("hub")
    processor = {"image_processor_type": "ViTImageProcessor", "size": 32}
    write_json("hub/preprocessor_config.json", processor)
    Path("photos").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)
    (turned := Image.Exif())[0x0112] = 6
    Image.fromarray(pixels).save("photos/a.JPG", exif=turned)
    Image.fromarray(pixels).convert("LA").save("photos/b.png")
    photos = sorted(Path("photos").iterdir())
    result = brief("hf:hub", inputs="photos")
    assert percore.deploy(result, out="out", verify=True, budget=3).verification.cases[0].throughput
    assert sent == [photo.read_bytes() for photo in photos]
    classify = transformers.pipeline("image-classification", "hub")
    with running("out") as server:
        for photo in photos:
            assert_same_labels(server.ask(photo.read_bytes()), classify(str(photo)))
        assert server.ask(photos[0].read_bytes()[:900])[0] == 400
        for size, status in (((1, 5000), 400), ((8000, 8000), 413)):
            Image.new("1", size).save(file := io.BytesIO(), "PNG")
            assert server.ask(file.getvalue())[0] == status


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_recording_is_resampled_and_gets_the_labels_of_transformers():
    import soundfile
    import soxr
    import transformers

    convolution = {"conv_dim": [8], "conv_kernel": [400], "conv_stride": [320]}
    config = transformers.Wav2Vec2Config(
        num_labels=3, num_conv_pos_embedding_groups=1, initializer_range=1.0, **convolution, **SMALL
    )
    transformers.Wav2Vec2ForSequenceClassification(config).save_pretrained("hub")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained("hub")
    Path("clips").mkdir()
    sound = np.random.default_rng(0).uniform(-0.5, 0.5, (22_050, 2)).astype(np.float32)
    soundfile.write("clips/a.wav", sound, 44_100, "FLOAT")
    soundfile.write("clips/b.wav", sound[:4000, 0], 16_000)
    result = brief("hf:hub", inputs="clips")
    assert result.cases[0].sizes.values == [[4000], [8000]]
    percore.deploy(result, out="out")
    classify = transformers.pipeline("audio-classification", "hub")
    with running("out") as server:
        expected = classify(soxr.resample(sound.mean(axis=1), 44_100, 16_000))
        assert_same_labels(server.ask(Path("clips/a.wav").read_bytes()), expected)
        soundfile.write(file := io.BytesIO(), sound[:5], 16_000, format="WAV")
        assert server.ask(file.getvalue())[0] in (400, 422)
        assert server.ask(b"RIFF and nothing more")[0] == 400
