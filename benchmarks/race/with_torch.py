"""The workloads in PyTorch."""

import torch
from torch.nn import functional

from benchmarks.race.cases import LEARNING_RATE


def _mlp_loss(x, labels, weights, activation=torch.relu):
    for w, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = activation(torch.addmm(b, x, w))
    return functional.cross_entropy(torch.addmm(weights[-1], x, weights[-2]), labels)


def _recur(xs, w, cell):
    h = xs[0]
    for x in xs:
        h = cell(x, h, w)
    return h


def _cell(x, h, w):
    return torch.tanh(torch.addmm(x, h, w))


def _timed(function, *arrays):
    tensors = [torch.as_tensor(array) for array in arrays]
    return lambda: function(*tensors).numpy()


class Engine:
    """See the TensorFlow engine. `compile` is `torch.compile`, or leaves a function as it is."""

    def __init__(self, compiled):
        self.compile = (lambda function: torch.compile(function, dynamic=False)) if compiled else lambda f: f
        torch._dynamo.config.recompile_limit = 64

    def _step(self, loss, arrays, x, y):
        weights, loss = [torch.as_tensor(array).requires_grad_() for array in arrays], self.compile(loss)

        def step(x, y):
            value = loss(x, y, weights)
            gradients = torch.autograd.grad(value, weights)
            with torch.no_grad():
                torch._foreach_add_(weights, gradients, alpha=-LEARNING_RATE)
            return value.detach()

        return _timed(step, x, y)

    def eager_add(self, x, y):
        x, y = torch.as_tensor(x), torch.as_tensor(y)
        return lambda: (x + y).numpy()

    def eager_chain(self, x, y):
        return _timed(lambda x, y: torch.sum(torch.relu(torch.tanh(x * y + x) * 0.5 - y) * x + y, 1), x, y)

    def mlp_step(self, x, labels, weights):
        return self._step(_mlp_loss, weights, x, labels)

    eager_mlp_step = mlp_step

    # Compiling hundreds of unrolled steps takes many minutes, so PyTorch's advice is to compile the cell.
    def loop(self, xs, w):
        cell = self.compile(_cell)
        return _timed(lambda xs, w: _recur(xs, w, cell), xs, w)

    def loop_gradient(self, xs, w):
        cell = self.compile(_cell)
        return _timed(lambda xs, w: torch.autograd.grad(_recur(xs, w.requires_grad_(), cell).sum(), w)[0], xs, w)

    def layer_norm(self, x, gain, bias):
        return _timed(self.compile(lambda x, g, b: functional.layer_norm(x, g.shape, g, b)), x, gain, bias)

    def gelu(self, x):
        return _timed(self.compile(lambda x: functional.gelu(x)), x)

    def softmax(self, x):
        return _timed(self.compile(lambda x: torch.softmax(x, -1)), x)

    def matmul(self, a, b):
        return _timed(self.compile(lambda a, b: a @ b), a, b)

    def hessian_vector(self, x, labels, arrays, vectors):
        weights, vectors = [torch.as_tensor(a).requires_grad_() for a in arrays], list(map(torch.as_tensor, vectors))

        def product(x, labels):
            gradients = torch.autograd.grad(_mlp_loss(x, labels, weights, torch.tanh), weights, create_graph=True)
            return torch.autograd.grad(gradients, weights, vectors)[0]

        # torch.compile has no double backward, so both engines run this eagerly.
        return _timed(product, x, labels)

    def cnn_step(self, x, labels, weights):
        def loss(x, labels, weights):
            for w, b in (weights[0:2], weights[2:4]):
                x = functional.max_pool2d(torch.relu(functional.conv2d(x, w, b, padding=1)), 2)
            return functional.cross_entropy(
                torch.addmm(weights[5], x.permute(0, 2, 3, 1).flatten(1), weights[4]), labels
            )

        def channels_last(array, *order):
            return torch.as_tensor(array).permute(order).contiguous(memory_format=torch.channels_last)

        weights = [channels_last(w, 3, 2, 0, 1) if w.ndim == 4 else w for w in weights]
        return self._step(loss, weights, channels_last(x, 0, 3, 1, 2), labels)

    def transformer_step(self, x, target, weights, heads):
        batch, length, width = x.shape

        def loss(x, target, weights):
            g1, b1, g2, b2, w_in, b_in, w_out, b_out, w_up, b_up, w_down, b_down = weights
            x = x.view(-1, width)
            mixed = torch.addmm(b_in, functional.layer_norm(x, [width], g1, b1), w_in).view(batch, length, 3, heads, -1)
            attended = functional.scaled_dot_product_attention(*mixed.permute(2, 0, 3, 1, 4))
            x = x + torch.addmm(b_out, attended.transpose(1, 2).reshape(x.shape), w_out)
            hidden = functional.gelu(torch.addmm(b_up, functional.layer_norm(x, [width], g2, b2), w_up))
            return functional.mse_loss(x + torch.addmm(b_down, hidden, w_down), target.view(x.shape))

        return self._step(loss, weights, x, target)
