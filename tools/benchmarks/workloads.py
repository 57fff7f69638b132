"""Models beyond classifiers, at the sizes that people deploy, with seeded weights and no download.

Each entry of WORKLOADS gives a builder and the inputs for a batch size. Every model returns one tensor.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from detectors import Detector, Yolo11, unit
from torch import Tensor, nn
from torch.nn import functional


class Pick(nn.Module):
    """One field of a library model's result."""

    def __init__(self, model: nn.Module, field: str) -> None:
        super().__init__()
        self.model, self.field = model, field

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)[self.field]


def library_model(name: str, field: str, part: str = "", **settings: int) -> Callable[[], nn.Module]:
    def build() -> nn.Module:
        import transformers

        kind = getattr(transformers, name)
        model = kind(kind.config_class(**settings))
        return Pick(getattr(model, part) if part else model, field)

    return build


def deeplab() -> nn.Module:
    from torchvision.models.segmentation import deeplabv3_resnet50

    return Pick(deeplabv3_resnet50(weights_backbone=None), "out")


class UNet3d(nn.Module):
    """A medical segmenter of nnU-Net's shape."""

    def __init__(self) -> None:
        super().__init__()

        def pair(inputs: int, outputs: int, stride: int) -> nn.Module:
            layers: list[nn.Module] = []
            for c, s in ((inputs, stride), (outputs, 1)):
                layers += [nn.Conv3d(c, outputs, 3, s, 1), nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU()]
            return nn.Sequential(*layers)

        steps = [(32, 64), (64, 128), (128, 256), (256, 320)]
        self.first, self.last = pair(1, 32, 1), nn.Conv3d(32, 3, 1)
        self.down = nn.ModuleList(pair(a, b, 2) for a, b in steps)
        self.up = nn.ModuleList(nn.ConvTranspose3d(b, a, 2, 2) for a, b in steps[::-1])
        self.mix = nn.ModuleList(pair(2 * a, a, 1) for a, _ in steps[::-1])

    def forward(self, volume: Tensor) -> Tensor:
        skips = [self.first(volume)]
        for down in self.down:
            skips.append(down(skips[-1]))
        x = skips.pop()
        for up, mix in zip(self.up, self.mix, strict=True):
            x = mix(torch.cat([up(x), skips.pop()], 1))
        return self.last(x)


class NormedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        layers = [(nn.GroupNorm(32, c), nn.SiLU(), nn.Conv2d(c, outputs, 3, 1, 1)) for c in (inputs, outputs)]
        self.body = nn.Sequential(*layers[0], *layers[1])
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.body(x)


class ImageAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.GroupNorm(32, width), nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x).flatten(2).transpose(1, 2))[:, None].chunk(3, -1)
        return x + self.out(functional.scaled_dot_product_attention(q, k, v)[:, 0]).transpose(1, 2).reshape(x.shape)


def vae_decoder() -> nn.Module:
    """The shape of Stable Diffusion's: a 64 x 64 latent to a 512 x 512 picture."""
    layers = [nn.Conv2d(4, 512, 3, 1, 1), NormedBlock(512, 512), ImageAttention(512), NormedBlock(512, 512)]
    for inputs, width in ((512, 512), (512, 512), (512, 256), (256, 128)):
        layers += [NormedBlock(inputs, width), NormedBlock(width, width), NormedBlock(width, width)]
        if width > 128:
            layers += [nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, 1, 1)]
    return nn.Sequential(*layers, nn.GroupNorm(32, 128), nn.SiLU(), nn.Conv2d(128, 3, 3, 1, 1))


class DenseBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(64 + 32 * i, 32 if i < 4 else 64, 3, 1, 1) for i in range(5))

    def forward(self, x: Tensor) -> Tensor:
        seen = [x]
        for conv in self.convs[:-1]:
            seen.append(functional.leaky_relu(conv(torch.cat(seen, 1)), 0.2))
        return x + 0.2 * self.convs[-1](torch.cat(seen, 1))


def upscaler() -> nn.Module:
    """Four times the size, of ESRGAN's shape with 18 dense blocks."""
    layers: list[nn.Module] = [nn.Conv2d(3, 64, 3, 1, 1), *(DenseBlock() for _ in range(18))]
    for _ in range(2):
        layers += [nn.Upsample(scale_factor=2), nn.Conv2d(64, 64, 3, 1, 1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(64, 3, 3, 1, 1))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def style_transfer() -> nn.Module:
    """Johnson's network: reflected padding, instance norms and nearest upsampling."""

    def layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, size, stride)
        return nn.Sequential(nn.ReflectionPad2d(size // 2), conv, nn.InstanceNorm2d(outputs, affine=True))

    layers = [layer(3, 32, 9), nn.ReLU(), layer(32, 64, 3, 2), nn.ReLU(), layer(64, 128, 3, 2), nn.ReLU()]
    layers += [Residual(layer(128, 128), nn.ReLU(), layer(128, 128)) for _ in range(5)]
    for width in (128, 64):
        layers += [nn.Upsample(scale_factor=2), layer(width, width // 2), nn.ReLU()]
    return nn.Sequential(*layers, nn.ReflectionPad2d(4), nn.Conv2d(32, 3, 9))


class UNet(nn.Module):
    """Three halvings and their way back, from the given parts. Each part is made from its widths in and out."""

    Part = Callable[[int, int], nn.Module]

    def __init__(self, channels: int, widths: list[int], block: Part, halve: Part, double: Part) -> None:
        super().__init__()
        steps = list(itertools.pairwise(widths))
        self.first = nn.Sequential(nn.Conv2d(channels, widths[0], 3, 1, 1), block(widths[0], widths[0]))
        self.down = nn.ModuleList(nn.Sequential(halve(a, a), block(a, b)) for a, b in steps)
        self.up = nn.ModuleList(double(b, a) for a, b in steps[::-1])
        self.mix = nn.ModuleList(block(2 * a, a) for a, _ in steps[::-1])
        self.last = nn.Conv2d(widths[0], channels, 3, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.first(x)]
        for down in self.down:
            skips.append(down(skips[-1]))
        x = skips.pop()
        for up, mix in zip(self.up, self.mix, strict=True):
            x = mix(torch.cat([up(x), skips.pop()], 1))
        return self.last(x)


def unet2d() -> nn.Module:
    """A segmenter with batch norms, pools and transposed convolutions."""
    return UNet(
        3,
        [32, 64, 128, 256],
        lambda a, b: nn.Sequential(unit(a, b, 3), unit(b, b, 3)),
        lambda _a, _b: nn.MaxPool2d(2),
        lambda a, b: nn.ConvTranspose2d(a, b, 3, 2, 1, 1),
    )


def diffusion_unet() -> nn.Module:
    """The convolutional part of a latent diffusion model's denoiser."""
    return UNet(
        4,
        [320, 320, 640, 640],
        lambda a, b: nn.Sequential(NormedBlock(a, b), NormedBlock(b, b)),
        lambda a, b: nn.Conv2d(a, b, 3, 2, 1),
        lambda a, b: nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(a, b, 3, 1, 1)),
    )


class Recogniser(nn.Module):
    """Two bidirectional LSTM layers and a classifier for each step, as in OCR and speech."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(256, 256, 2, batch_first=True, bidirectional=True), nn.Linear(512, 96)

    def forward(self, frames: Tensor) -> Tensor:
        return self.head(self.lstm(frames)[0])


class LastLogits(nn.Module):
    """A prompt through a decoder of SmolLM2-360M's shape."""

    def __init__(self) -> None:
        super().__init__()
        from transformers import LlamaConfig, LlamaForCausalLM

        sizes = {"hidden_size": 960, "intermediate_size": 2560, "num_hidden_layers": 32, "vocab_size": 49152}
        self.llama = LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=15, num_key_value_heads=5))

    def forward(self, ids: Tensor) -> Tensor:
        model, hidden = self.llama.model, self.llama.model.embed_tokens(ids)
        angles = model.rotary_emb(hidden, torch.arange(ids.shape[1], device=ids.device)[None])
        for layer in model.layers:
            attention, normed = layer.self_attn, layer.input_layernorm(hidden)
            q, k, v = (
                p(normed).unflatten(2, (-1, 64)).transpose(1, 2)
                for p in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            q, k = (x * angles[0] + torch.cat([-x[..., 32:], x[..., :32]], -1) * angles[1] for x in (q, k))
            k, v = (x[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) for x in (k, v))
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            hidden = hidden + attention.o_proj(mixed.transpose(1, 2).flatten(2))
            hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        return self.llama.lm_head(model.norm(hidden[:, -1]))


def floats(*shape: int) -> Callable[[int], Tensor]:
    return lambda batch: torch.randn(batch, *shape, generator=torch.Generator().manual_seed(batch))


def tokens(count: int) -> Callable[[int], Tensor]:
    return lambda batch: torch.randint(1000, 30000, (batch, count), generator=torch.Generator().manual_seed(batch))


class Workload(NamedTuple):
    build: Callable[[], nn.Module]
    inputs: Callable[[int], Tensor]


WHISPER_SMALL = {"d_model": 768, "encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}

WORKLOADS = {
    "detector": Workload(Detector, floats(3, 640, 640)),
    "yolo11": Workload(Yolo11, floats(3, 640, 640)),
    "deeplab": Workload(deeplab, floats(3, 520, 520)),
    "unet3d": Workload(UNet3d, floats(1, 128, 128, 128)),
    "vae_decoder": Workload(vae_decoder, floats(4, 64, 64)),
    "upscaler": Workload(upscaler, floats(3, 256, 256)),
    "style_transfer": Workload(style_transfer, floats(3, 720, 1280)),
    "unet2d": Workload(unet2d, floats(3, 384, 384)),
    "diffusion_unet": Workload(diffusion_unet, floats(4, 64, 64)),
    "recogniser": Workload(Recogniser, floats(200, 256)),
    "whisper_encoder": Workload(
        library_model("WhisperModel", "last_hidden_state", "encoder", **WHISPER_SMALL), floats(80, 3000)
    ),
    "wav2vec2": Workload(library_model("Wav2Vec2Model", "last_hidden_state"), floats(160000)),
    "llama_prompt": Workload(LastLogits, tokens(2048)),
}
