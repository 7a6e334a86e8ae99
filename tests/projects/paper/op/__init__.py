import os

from torch.utils.cpp_extension import load

answer = load("answer", [os.path.join(os.path.dirname(__file__), "answer.cpp")]).answer
