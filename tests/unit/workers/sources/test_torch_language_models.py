"""What percore reads from a language model and its configuration."""

from pathlib import Path

import tokenizers
import transformers

from percore_workers.inputs.request import Request
from percore_workers.inputs.texts import tokenized, usable_positions
from percore_workers.sources import source_for
from support import graphs
from support.language_models import SMALL_GPT2


def test_a_model_that_sees_later_tokens_or_is_pooled_is_not_generative():
    def is_generative(model):
        return source_for(model).prepare(Request(), ".").generative

    assert not is_generative(graphs.language_model(is_causal=False))
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**SMALL_GPT2)).save_pretrained("gpt2")
    assert is_generative("hf:gpt2")
    Path("gpt2/modules.json").write_text("[]")
    assert not is_generative("hf:gpt2")


def test_robertas_first_two_positions_hold_no_token():
    assert usable_positions(transformers.XLMRobertaConfig(max_position_embeddings=514)) == 512
    assert usable_positions(transformers.BertConfig(max_position_embeddings=512)) == 512


def test_a_long_text_is_cut_to_the_positions_that_roberta_can_use():
    transformers.XLMRobertaConfig(max_position_embeddings=514).save_pretrained("model")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<unk>": 0, "w": 1}, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained("model")
    [row], _ = tokenized(["w " * 700], "model", ["input_ids"])
    assert row["input_ids"].shape == (1, 512)
