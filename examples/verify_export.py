"""A small network with two calls that torch.onnx.export gets wrong. Needs the torch extra."""

import torch
from torch import nn
from torch.nn import functional as F

import compare_tensors as ct


class Shrink(nn.Module):
    def forward(self, x):
        return F.interpolate(x, scale_factor=0.5, mode="bilinear", antialias=True)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.shrink = Shrink()
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.GELU())
        self.head = nn.Linear(8, 10)

    def forward(self, image):
        x = self.shrink(self.stem(image))
        x = F.avg_pool2d(x + self.block(x), 2, divisor_override=3)
        return self.head(x.amax((2, 3)))


if __name__ == "__main__":
    torch.manual_seed(0)
    print(ct.verify_export(Classifier().eval(), (torch.rand(1, 3, 225, 225),)))
