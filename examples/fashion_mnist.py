"""Trains Sabour et al.'s (2017) whole CapsNet, with its decoder, on Fashion-MNIST (Xiao et al. 2017).

Debian's package dataset-fashion-mnist has the files. The same command resumes a stopped run.
The test set is read once, after the last epoch, and nothing is chosen on it.
"""

import argparse
import gzip
import json
import math
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from absacap_kernels import CapsuleRouting, PrimaryCapsules, margin_loss

CLASSES = ("T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Boot")
BATCH, SHIFT = 128, 2


class FourierConvolution(nn.Conv2d):
    """The 9×9 convolution of stride 2, from 20×20 to 6×6, in under a third of the multiply-adds and more memory.

    Even and odd rows and columns become channels, which leaves a 5×5 kernel on a 10×10 grid. That is a complex product
    at each of 52 frequencies, the others being their conjugates, and each product is three real ones: F = 156.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 9, stride=2)
        places = {side: torch.cartesian_prod(torch.arange(side), torch.arange(side)) for side in (10, 5, 6)}
        own, conjugate = torch.arange(100), (-places[10] % 10) @ torch.tensor([10, 1])
        kept = own <= conjugate
        angles = {side: (places[10][kept] @ grid.T % 10) * (math.tau / 10) for side, grid in places.items()}
        cos, sin = ({side: wave(angle) for side, angle in angles.items()} for wave in (torch.cos, torch.sin))
        shares = (1 + (own < conjugate))[kept].repeat(3) / 100
        self.of_input = nn.Buffer(torch.cat([cos[10], -sin[10], cos[10] - sin[10]]), persistent=False)  # [F,100]
        self.of_weight = nn.Buffer(torch.cat([cos[5], sin[5], cos[5] + sin[5]]), persistent=False)  # [F,25]
        self.back = nn.Buffer(torch.cat([cos[6] + sin[6], sin[6] - cos[6], -sin[6]]).T * shares, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        def spectrum(waves: Tensor, grids: Tensor) -> Tensor:
            """[N,C,2S,2S] -> [F,N,4C]"""
            phases = grids.permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(1, 3, 0, 2, 4, 5)
            return (waves @ phases.reshape(waves.shape[1], -1)).view(len(waves), len(grids), -1)

        assert self.bias is not None
        products = spectrum(self.of_weight, F.pad(self.weight, [0, 1, 0, 1])) @ spectrum(self.of_input, x).mT
        return (self.back @ products.flatten(1)).view(6, 6, -1, len(x)).permute(3, 2, 0, 1) + self.bias[:, None, None]


class CapsNet(nn.Module):
    def __init__(self, channels: int = 256, fourier: bool = False) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, channels, 9), nn.ReLU())
        self.primary: nn.Module = PrimaryCapsules(channels, channels // 8, 8, kernel_size=9, stride=2)
        self.classes: nn.Module = CapsuleRouting(6 * 6 * channels // 8, 8, 10, 16, transform="dense")
        self.decoder = nn.Sequential(
            nn.Linear(10 * 16, 512), nn.ReLU(), nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 28 * 28), nn.Sigmoid()
        )
        if fourier:
            self.primary.conv = FourierConvolution(channels)
            self.features.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.primary.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def primary_capsules(self, images: Tensor) -> Tensor:
        """[B,1,28,28] -> [B,I,8], row by row of a 6×6 grid."""
        return self.primary(self.features(images)).flatten(1, 3)

    def forward(self, images: Tensor) -> Tensor:
        """A capsule for each class, [B,10,16], whose length says how likely that class is."""
        return self.classes(self.primary_capsules(images)).float()

    def reconstruct(self, capsules: Tensor, labels: Tensor) -> Tensor:
        """From the one capsule of each image that `labels` names."""
        return self.decoder((capsules * F.one_hot(labels, 10)[..., None]).flatten(1)).float().view(-1, 1, 28, 28)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        capsules = self(images)
        squared_error = (self.reconstruct(capsules, labels) - images).square().sum() / len(images)
        return margin_loss(capsules, labels, m_pos=0.9, m_neg=0.1) + 0.0005 * squared_error


def read(folder: Path, part: str, most: int | None) -> tuple[Tensor, Tensor]:
    """Images [N,1,28,28] from 0 to 1, and labels [N]. An IDX file has 4 bytes of header, and 4 more for each axis."""
    images, labels = (
        torch.frombuffer(bytearray(gzip.decompress((folder / name).read_bytes())), dtype=torch.uint8, offset=header)
        for name, header in ((f"{part}-images-idx3-ubyte.gz", 16), (f"{part}-labels-idx1-ubyte.gz", 8))
    )
    return images.view(-1, 1, 28, 28)[:most] / 255, labels[:most].long()


def shifted(images: Tensor) -> Tensor:
    """Each image moves by up to SHIFT pixels along each axis, as in the paper."""
    windows = F.pad(images, [SHIFT] * 4).unfold(2, 28, 1).unfold(3, 28, 1)
    down, right = torch.randint(2 * SHIFT + 1, (2, len(images)))
    return windows[torch.arange(len(images)), :, down, right]


def train(model: CapsNet, images: Tensor, labels: Tensor, settings: dict[str, Any], checkpoint: Path) -> None:
    optimizer = torch.optim.Adam(model.parameters())
    steps = settings["epochs"] * -(-len(images) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, steps, pct_start=0.1, cycle_momentum=False)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "schedule": schedule}
    state: dict[str, Any] = {"settings": settings, "epochs": 0}
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=images.device)
        if state["settings"] != settings:
            raise SystemExit(f"{checkpoint} is of a run with {state['settings']}; give those, or another --out")
        for name, part in parts.items():
            part.load_state_dict(state[name])
    for epoch in range(state["epochs"] + 1, settings["epochs"] + 1):
        torch.manual_seed(epoch)  # so a resumed run draws what an unbroken one would
        losses = []
        for batch in torch.randperm(len(images)).split(BATCH):
            with torch.autocast(images.device.type, torch.bfloat16, enabled=settings["bfloat16"]):
                loss = model.loss(shifted(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.4f}", flush=True)
        state |= {"epochs": epoch} | {name: part.state_dict() for name, part in parts.items()}
        torch.save(state, checkpoint.with_suffix(".part"))
        checkpoint.with_suffix(".part").replace(checkpoint)


def save_picture(model: CapsNet, images: Tensor, path: Path) -> None:
    """A column for each image: itself, its reconstruction, and where the predicted class's couplings came from."""
    capsules, couplings = model.classes(model.primary_capsules(images), return_coupling=True)
    predicted = capsules.norm(dim=2).argmax(1)
    places = couplings[torch.arange(len(images)), :, predicted].view(len(images), 6, 6, -1).mean(3)
    rows = {"image": images[:, 0], "decoded": model.reconstruct(capsules, predicted)[:, 0], "couplings": places}
    figure, axes = plt.subplots(3, len(images), figsize=(len(images), 3.3), layout="constrained")
    for row, (name, pictures) in zip(axes, rows.items(), strict=True):
        low, high, colours = (
            (places.min().item(), places.max().item(), "viridis") if name == "couplings" else (0, 1, "gray")
        )
        for axis, picture in zip(row, pictures.cpu().numpy(), strict=True):
            drawn = axis.imshow(picture, cmap=colours, vmin=low, vmax=high)
            axis.set(xticks=[], yticks=[])
        row[0].set_ylabel(name)
    for axis, label in zip(axes[0], predicted.tolist(), strict=True):
        axis.set_title(CLASSES[label], fontsize=10)
    figure.colorbar(drawn, ax=axes[2], pad=0.01)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--out", type=Path, default=Path("runs/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--channels", type=int, default=256, help="of both convolutions; a multiple of 8")
    parser.add_argument("--images", type=int, help="use only so many of each set")
    quicker = parser.add_mutually_exclusive_group()
    quicker.add_argument("--bfloat16", action="store_true", help="train under autocast")
    quicker.add_argument("--fourier", action="store_true", help="the same large convolution, quicker on a CPU")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if not args.data.is_dir():
        parser.error(f"there is no folder {args.data}; install dataset-fashion-mnist, or give --data")

    torch.manual_seed(0)
    model = CapsNet(args.channels, args.fourier).to(args.device)
    settings = {name: getattr(args, name) for name in ("epochs", "channels", "images", "bfloat16", "fourier")}
    args.out.mkdir(parents=True, exist_ok=True)
    images, labels = (x.to(args.device) for x in read(args.data, "train", args.images))
    train(model, images, labels, settings, args.out / "checkpoint.pt")

    images, labels = (x.to(args.device) for x in read(args.data, "t10k", args.images))
    with torch.no_grad():
        correct = torch.cat([model(batch).norm(dim=2).argmax(1) for batch in images.split(BATCH)]) == labels
        save_picture(model, images[:10], args.out / "picture.png")
    accuracy = correct.sum().item() / len(correct)
    record = settings | {"accuracy": accuracy, "torch": torch.__version__}
    (args.out / "record.json").write_text(json.dumps(record, indent=2) + "\n")
    print(f"test accuracy: {accuracy:.2%} of {len(correct)} images")


if __name__ == "__main__":
    main()
