"""Reads two digits in one batch: python examples/classify.py models/digits.onnx"""

import sys

import numpy as np

import inferfuse

images = np.zeros((2, 1, 8, 8), np.float32)
images[0, 0, :, 3:5] = images[0, 0, 1:7, 2:6] = 255
images[0, 0, 2:6, 3:5] = 0
images[1, 0, :, 3:5] = 255

model = inferfuse.Model(sys.argv[1])
probabilities = model.run({"image": images})["probabilities"]
print(f"digits {probabilities.argmax(axis=1).tolist()}, on {model.device_name}")
