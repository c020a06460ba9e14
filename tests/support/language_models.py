"""Small language models, and their inputs."""

import numpy as np

SMALL_GPT2 = {"vocab_size": 50, "n_embd": 8, "n_layer": 1, "n_head": 1, "pad_token_id": 49}


def ragged(lengths, width=8):
    mask = np.arange(width) < np.array(lengths)[:, None]
    ids = (np.arange(len(lengths))[:, None] + 1) * mask
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
