"""A one-query detector that learns in seconds, with a loader in pydfine's form."""

import contextlib
import io

import torch
from faster_coco_eval import COCO
from torch import nn

SIDE = 24
SIZE = (200, 120)  # width and height of the photos that the inputs stand for


class Boxes(torch.utils.data.Dataset):
    """One red or green box in each image."""

    def __init__(self, count, seed, category_ids=(0, 1)):
        generator = torch.Generator().manual_seed(seed)
        starts = torch.randint(0, 8, (count, 2), generator=generator)
        self.corners = torch.cat(
            [starts, starts + torch.randint(8, 16, (count, 2), generator=generator)], 1
        )
        self.labels = torch.randint(0, 2, (count,), generator=generator)
        self.reads = 0
        pixels = self.corners / SIDE * torch.tensor(SIZE * 2)
        xywh = torch.cat([pixels[:, :2], pixels[:, 2:] - pixels[:, :2]], 1).tolist()
        self.coco = COCO()
        self.coco.dataset = {
            "info": {},
            "images": [
                dict(id=10 + i, file_name=f"{i}.jpg", width=SIZE[0], height=SIZE[1])
                for i in range(count)
            ],
            "categories": [
                dict(id=i, name=n) for i, n in zip(category_ids, ("red", "green"), strict=True)
            ],
            "annotations": [
                dict(id=i + 1, image_id=10 + i, category_id=category_ids[label], bbox=box)
                | dict(area=box[2] * box[3], iscrowd=0)
                for i, (label, box) in enumerate(zip(self.labels.tolist(), xywh, strict=True))
            ],
        }
        with contextlib.redirect_stdout(io.StringIO()):
            self.coco.createIndex()

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        self.reads += 1
        (x1, y1, x2, y2), image = self.corners[index], torch.zeros(3, SIDE, SIDE)
        image[self.labels[index], y1:y2, x1:x2] = 1
        return image, {
            "image_id": torch.tensor([10 + index]),
            "orig_size": torch.tensor(SIZE),
            "labels": self.labels[index : index + 1],
            "boxes": torch.tensor([[(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]]) / SIDE,
        }


def collate(items):
    return torch.stack([image for image, _ in items]), [target for _, target in items]


def loader_of(dataset, batch_size=8, **settings):
    return torch.utils.data.DataLoader(dataset, batch_size, collate_fn=collate, **settings)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        hidden = [nn.Linear(3 * SIDE * SIDE, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 6)]
        self.layers = nn.Sequential(nn.Flatten(), *hidden)

    def forward(self, images):
        values = self.layers(images)[:, None]
        return {"pred_logits": values[..., :2], "pred_boxes": values[..., 2:].sigmoid()}


class Postprocessor:
    num_classes = 2

    def __call__(self, outputs, sizes):
        centers, halves = outputs["pred_boxes"][..., :2], outputs["pred_boxes"][..., 2:] / 2
        boxes = torch.cat([centers - halves, centers + halves], -1) * sizes.repeat(1, 2)[:, None]
        scores, labels = outputs["pred_logits"].sigmoid().max(-1)
        return [
            dict(boxes=b, scores=s, labels=c) for b, s, c in zip(boxes, scores, labels, strict=True)
        ]


def losses(outputs, targets):
    labels, boxes = (
        torch.cat([target[name] for target in targets]) for name in ("labels", "boxes")
    )
    logits, found = (torch.as_tensor(outputs[name])[:, 0] for name in ("pred_logits", "pred_boxes"))
    return {
        "cls": nn.functional.cross_entropy(logits, labels),
        "box": 5 * (found - boxes).abs().mean(),
    }


def train(epochs, after_epoch=lambda module: None):
    torch.manual_seed(0)
    module, loader = Detector(), loader_of(Boxes(256, seed=0), 32, shuffle=True)
    optimizer = torch.optim.Adam(module.parameters(), 3e-3)
    for _ in range(epochs):
        for images, targets in loader:
            optimizer.zero_grad()
            sum(losses(module(images), targets).values()).backward()
            optimizer.step()
        after_epoch(module)
    return module
