"""Embeds sentences with MiniLM. Start it with: uvicorn examples.minilm_server:app"""

import os

import numpy as np
import onnxruntime
from fastapi import Body, FastAPI
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = len(os.sched_getaffinity(0))  # Its default ignores the pinning.
session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
tokenizer.no_padding()
tokenizer.enable_truncation(256)
app = FastAPI()


@app.post("/embed")
async def embed(text: str = Body(embed=True)) -> list[float]:
    ids = np.array([tokenizer.encode(text).ids])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    mean = session.run(None, feed)[0][0].mean(axis=0)
    return (mean / np.linalg.norm(mean)).tolist()
