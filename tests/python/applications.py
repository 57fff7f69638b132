"""Runs one unmodified application, and saves its results.

applications.py NAME onnxruntime|inferfuse FOLDER RESULTS.npz

FOLDER holds the model, for those that bring none.
"""

import os
import sys
from pathlib import Path

import numpy as np

TEXTS = ["The cat sat on the mat.", "Kernels are fused, compiled and tuned for each model of GPU.", "Hi"]


def rapidocr(folder):
    import rapidocr
    from PIL import Image, ImageDraw

    page = Image.new("RGB", (320, 96), "white")
    ImageDraw.Draw(page).multiline_text((10, 10), "Fused kernels\n2 of 37 layers", "black", font_size=28)
    # With its models' paths given, it never asks the network for them.
    models = Path(rapidocr.__file__).parent / "models"
    paths = {f"{task}.model_path": str(next(models.glob(f"*_{task.lower()}_*.onnx"))) for task in ("Det", "Cls", "Rec")}
    found = rapidocr.RapidOCR(params=paths | {"Det.limit_side_len": 96})(page)
    assert "".join(found.txts).replace(" ", "") == "Fusedkernels2of37layers", found.txts
    return {"texts": found.txts, "boxes": found.boxes, "scores": found.scores}


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model("local", PoolingType.MEAN, True, ModelSource(hf="local"), 384, "onnx/model.onnx")
    return {"embeddings": list(TextEmbedding("local", specific_model_path=str(folder)).embed(TEXTS))}


def piper(folder):
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(next(folder.rglob("*.onnx")))
    (chunk,) = voice.synthesize(TEXTS[0], SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return {"audio": chunk.audio_float_array}


def sentence_transformers(folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder), backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
    return {"embeddings": model.encode(TEXTS)}


def ultralytics(folder):
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(folder))
    import torch
    from ultralytics import ASSETS, YOLO

    os.chdir(folder)
    if not Path("yolo11n.onnx").exists():
        # Seeded weights. Statistics from one batch keep the activations from fading.
        torch.manual_seed(0)
        untrained = YOLO("yolo11n.yaml")
        for layer in untrained.model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
        untrained.model.train()(torch.rand(4, 3, 160, 160))
        untrained.export(format="onnx", imgsz=160, simplify=False)
    (found,) = YOLO("yolo11n.onnx", task="detect")(ASSETS / "bus.jpg", conf=1e-6, max_det=10)
    assert len(found.boxes) == 10
    return {"boxes": found.boxes.xyxy, "scores": found.boxes.conf, "classes": found.boxes.cls.int()}


if __name__ == "__main__":
    name, runtime, folder, results = sys.argv[1:]
    if runtime == "inferfuse":
        import inferfuse

        inferfuse.replace_onnxruntime()
    np.savez(results, **globals()[name](Path(folder)))
    is_loaded = "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text()
    assert is_loaded == (runtime == "onnxruntime")
