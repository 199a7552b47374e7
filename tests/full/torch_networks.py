"""Small networks to plant a torch call in, and both of torch's exporters."""

import io
import warnings

import onnx
import torch
from torch import nn


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class Around(nn.Module):
    """Convolutions with batch norm and in-place operations, before and after `function`."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(inplace=True))
        self.stem[1].running_mean.normal_(0, 0.1)
        self.neck = nn.Sequential(nn.Conv2d(6, 6, 1), Step(function))
        self.block = nn.Sequential(nn.Conv2d(6, 6, 3, padding=1), nn.GELU())
        self.head = nn.Conv2d(6, 2, 1)
        self.eval()

    def forward(self, image):
        x = self.neck(self.stem(image))
        y = self.block(x)
        y += x
        return self.head(y)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x):
        self.count += 1
        return x * self.count


def noise(*shape, seed=1):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def dynamo(module, args, **options):
    with warnings.catch_warnings(action="ignore"):
        return torch.onnx.export(module, args, dynamo=True, verbose=False, **options).model_proto


def older(module, args, **options):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, args, file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def culprits(report):
    return report.to_dict()["culprits"]


def causes(culprit):
    return [finding["cause"] for finding in culprit["findings"] if finding["verified"]]
