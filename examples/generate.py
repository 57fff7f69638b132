"""Answers a question with SmolLM2-135M-Instruct: python examples/generate.py FOLDER "What is gravity?"

docs/generation.md says how to fill the folder. Only the tokenizer comes from transformers.
"""

import sys

import numpy as np
from transformers import AutoTokenizer

import inferfuse

folder, question = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(folder)
model = inferfuse.Model(f"{folder}/model.onnx", precision="fp16")
names = [info.name for info in model.inputs]
caches = {name: name.replace("past_key_values", "present") for name in names if name.startswith("past_key_values")}
context = inferfuse.Context(model, carry=caches)

chat = [{"role": "user", "content": question}]
tokens = tokenizer.encode(tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False))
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
    if tokens[-1] == tokenizer.eos_token_id:
        break
print(tokenizer.decode(tokens[prompt_length:], skip_special_tokens=True))
