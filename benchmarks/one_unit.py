"""A generated project of one heavy C++ unit, which uses so much of torch that little can be left out."""

from pathlib import Path

NAME = "one-unit"
CHECK = "import torch, one_unit as m; torch.manual_seed(0); print(m.train(torch.ones(4, 8)))"
_SETUP = """from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(name="one-unit", version="1.0", ext_modules=[CppExtension("one_unit", ["train.cpp"])],
      cmdclass={"build_ext": BuildExtension})
"""
_SOURCE = """#include <torch/extension.h>

struct Twice : torch::autograd::Function<Twice> {
  static at::Tensor forward(torch::autograd::AutogradContext*, at::Tensor x) { return 2 * x; }
  static torch::autograd::tensor_list backward(torch::autograd::AutogradContext*, torch::autograd::tensor_list given) {
    return {2 * given[0]};
  }
};

double train(at::Tensor x) {
  torch::nn::Sequential net(torch::nn::Linear(8, 8), torch::nn::ReLU(), torch::nn::Linear(8, 1));
  torch::optim::SGD optimiser(net->parameters(), 0.1);
  auto loss = Twice::apply(net->forward(x)).square().mean();
  loss.backward();
  optimiser.step();
  return loss.item<double>();
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("train", &train, py::call_guard<py::gil_scoped_release>()); }
"""


def write(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "setup.py").write_text(_SETUP, encoding="utf-8")
    (folder / "train.cpp").write_text(_SOURCE, encoding="utf-8")
    return folder
