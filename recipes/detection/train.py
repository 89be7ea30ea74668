"""Train a small detector on random crops whose boxes follow, and draw one batch."""

import PIL.Image
import PIL.ImageDraw
import torch
from torch import nn

from shardkit.loaders.torch import TorchLoader
from shardkit.transforms import Normalize, RandomHorizontalFlip, RandomResizedCrop

SIDE, CELL, BATCH_SIZE = 192, 16, 16
GRID = SIDE // CELL


def make_loader(data):
    """`labels` and `crowd` lose the rows of boxes that a crop leaves out, without being named."""
    steps = [RandomResizedCrop(SIDE, scale=(0.3, 1)), RandomHorizontalFlip(), Normalize(0.5, 0.5)]
    return TorchLoader(data, BATCH_SIZE, transforms={("image", "boxes"): steps})


def make_model():
    """For each cell of a grid: whether it lies in a box, and how far that box's four sides are."""
    layers, width = [], 3
    for wider in (16, 32, 64, 64):
        layers += [nn.Conv2d(width, wider, 3, 2, 1), nn.BatchNorm2d(wider), nn.ReLU()]
        width = wider
    return nn.Sequential(*layers, nn.Conv2d(width, 5, 3, 1, 1))


def targets_for(boxes):
    """What the model should give for one picture. Where boxes overlap, the smallest counts."""
    centres = (torch.arange(GRID) + 0.5) * CELL
    y, x = torch.meshgrid(centres, centres, indexing="ij")
    targets = torch.zeros(5, GRID, GRID)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    for left, top, right, bottom in boxes[areas.argsort(descending=True)]:
        distances = torch.stack([x - left, y - top, right - x, bottom - y]) / SIDE
        inside = distances.min(0).values > 0
        targets[0, inside], targets[1:, inside] = 1, distances[:, inside]
    return targets


def loss_of(predicted, targets):
    inside = targets[:, :1]
    of_cells = nn.functional.binary_cross_entropy_with_logits(predicted[:, :1], inside)
    of_sides = ((predicted[:, 1:] - targets[:, 1:]).abs() * inside).mean()
    return of_cells + of_sides


def train(loader, epochs):
    """The mean loss of each epoch."""
    torch.manual_seed(0)
    model = make_model()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    means = []
    for _ in range(epochs):
        losses = []
        for batch in loader:
            targets = torch.stack([targets_for(boxes) for boxes in batch["boxes"]])
            loss = loss_of(model(batch["image"]), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        means.append(sum(losses) / len(losses))
    return means


def draw(batch, classes, path):
    """A sheet of a batch's pictures, four to a row, with their boxes and class names."""
    sheet = PIL.Image.new("RGB", (4 * SIDE, BATCH_SIZE // 4 * SIDE))
    samples = zip(batch["image"], batch["boxes"], batch["labels"], strict=True)
    for number, (image, boxes, labels) in enumerate(samples):
        pixels = ((image + 1) * 127.5).round().byte().permute(1, 2, 0)
        picture = PIL.Image.fromarray(pixels.numpy())
        pen = PIL.ImageDraw.Draw(picture)
        for box, label in zip(boxes.tolist(), labels.tolist(), strict=True):
            pen.rectangle(box, outline="red", width=2)
            pen.text(
                (box[0] + 3, box[1] + 2),
                classes[label],
                fill="yellow",
                stroke_width=1,
                stroke_fill="black",
            )
        sheet.paste(picture, (number % 4 * SIDE, number // 4 * SIDE))
    sheet.save(path)
