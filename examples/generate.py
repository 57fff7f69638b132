"""Answers a question with SmolLM2-135M-Instruct: python examples/generate.py FOLDER "What is gravity?"

docs/generation.md says how to fill the folder. It needs `pip install tokenizers`.
"""

import sys

import numpy as np
from tokenizers import Tokenizer

import inferfuse

folder, question = sys.argv[1:]
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
model = inferfuse.Model(f"{folder}/model.onnx", precision="fp16")
names = [info.name for info in model.inputs]
caches = {name: name.replace("past_key_values", "present") for name in names if name.startswith("past_key_values")}
context = inferfuse.Context(model, carry=caches)

tokens = tokenizer.encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n").ids
prompt_length, cached = len(tokens), 0
while len(tokens) < prompt_length + 100:
    step = {
        "input_ids": [tokens[cached:]],
        "position_ids": [list(range(cached, len(tokens)))],
        "attention_mask": np.ones((1, len(tokens)), np.int64),
    }
    logits = context.run({name: value for name, value in step.items() if name in names})["logits"]
    cached = len(tokens)
    tokens.append(int(logits[0, -1].argmax()))
    if tokens[-1] == tokenizer.token_to_id("<|im_end|>"):
        break
print(tokenizer.decode(tokens[prompt_length:]))
