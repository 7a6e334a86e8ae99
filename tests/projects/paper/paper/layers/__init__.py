import torch
import yaml

from paper import _C


def twice(text):
    return _C.twice(torch.tensor(yaml.safe_load(text))).tolist()
