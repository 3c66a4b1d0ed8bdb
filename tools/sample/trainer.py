"""Trains small networks against the clock.

Networks this small are bound by kernel launches, so a whole step is one CUDA graph, and the
optimiser works on one flat fp32 copy of the weights while the networks run in bf16. Hidden matrices
follow Muon (momentum, orthogonalised); everything else follows Adam.
"""

import itertools
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

Loss = Callable[[], Tensor]

WARM_UP_STEPS = 150
DECAY_SHARE = 0.75  # the rate falls linearly to zero over this last part of the time
WEIGHT_DECAY = 0.05
STEPS_PER_SYNC = 10  # the host must not run far ahead: it reads the schedule off the wall clock
REPORT_SECONDS = 10


def narrow(x: Tensor) -> Tensor:
    """Most processors are far slower in bf16 than in fp32."""
    return x.bfloat16() if x.is_cuda else x


def orthogonalise(matrices: Tensor) -> Tensor:
    """Pushes the singular values of [N, rows, columns] towards 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = narrow(matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12))
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x


def matrix_shape(weight: Tensor) -> tuple[int, int]:
    return len(weight), weight[0].numel()


def hidden_matrices(network: nn.Module) -> list[Tensor]:
    """Leaves out the layers that touch pixels or latents, which have a handful of channels."""
    weights = [m.weight for m in network.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    return [weight for weight in weights if min(weight.shape[:2]) >= 16]


def captured(step: Loss) -> Loss:
    """Returns the step as a CUDA graph's replay, or as it is where capture fails."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph):
            loss = step()
    except RuntimeError as error:
        print(f"training without a CUDA graph: {error}", file=sys.stderr)
        return step

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay


class Trainer:
    """Holds `network` narrow until `finish`. The rate reaches zero at `end`, a monotonic time."""

    def __init__(self, network: nn.Module, peak_rate: float, end: float) -> None:
        matrices = sorted(hidden_matrices(network), key=matrix_shape)
        taken = {id(matrix) for matrix in matrices}
        self.weights = matrices + [p for p in network.parameters() if id(p) not in taken]
        self.sizes = [weight.numel() for weight in self.weights]
        self.stacks = [
            (len(list(alike)), *shape) for shape, alike in itertools.groupby(matrices, matrix_shape)
        ]
        self.matrix_size = sum(matrix.numel() for matrix in matrices)

        self.master = torch.cat([weight.detach().flatten() for weight in self.weights])
        self.momentum = torch.zeros_like(self.master)
        self.variance = torch.zeros_like(self.master[self.matrix_size :])
        self.rate = self.master.new_zeros(())
        self.peak_rate, self.start, self.end, self.steps = peak_rate, time.monotonic(), end, 0
        for weight in self.weights:
            weight.data = narrow(weight.data)

    def run(self, loss: Loss, until: float) -> None:
        def step() -> Tensor:
            value = loss()
            self._update(torch.autograd.grad(value, self.weights))
            return value.detach()

        advance = captured(step) if self.master.is_cuda else step
        losses: list[float] = []
        reported = time.monotonic()
        while (now := time.monotonic()) < until:
            decay = (self.end - now) / (DECAY_SHARE * (self.end - self.start))
            self.steps += STEPS_PER_SYNC
            self.rate.fill_(self.peak_rate * min(1, self.steps / WARM_UP_STEPS) * min(1, decay))
            for _ in range(STEPS_PER_SYNC):
                value = advance()
            losses.append(value.item())
            if now - reported > REPORT_SECONDS:
                print(f"step {self.steps}: loss {sum(losses) / len(losses):.5f}", flush=True)
                losses, reported = [], now

    def finish(self) -> None:
        """Gives the network its trained weights, in fp32."""
        for weight, values in zip(self.weights, self.master.split(self.sizes), strict=True):
            weight.data = values.view_as(weight).clone()

    @torch.no_grad()
    def _update(self, gradients: tuple[Tensor, ...]) -> None:
        gradient = torch.cat([g.flatten() for g in gradients]).float().nan_to_num(0, 0, 0)
        gradient /= gradient.norm().clamp(min=1)
        n = self.matrix_size
        self._muon(self.master[:n], self.momentum[:n], gradient[:n])
        self._adam(self.master[n:], self.momentum[n:], gradient[n:])
        rounded = narrow(self.master).split(self.sizes)
        shaped = [values.view_as(w) for w, values in zip(self.weights, rounded, strict=True)]
        torch._foreach_copy_(self.weights, shaped)

    def _muon(self, weights: Tensor, momentum: Tensor, gradient: Tensor) -> None:
        ahead = gradient.lerp(momentum.lerp_(gradient, 0.05), 0.95)
        parts = ahead.split([count * rows * columns for count, rows, columns in self.stacks])
        # The factor gives each update the root mean square of Adam's, so both share one rate.
        updates = [
            (orthogonalise(part.view(shape)) * (0.2 * max(shape[1:]) ** 0.5)).flatten()
            for part, shape in zip(parts, self.stacks, strict=True)
        ]
        weights -= self.rate * (torch.cat(updates) + WEIGHT_DECAY * weights)

    def _adam(self, weights: Tensor, momentum: Tensor, gradient: Tensor) -> None:
        """Has no bias correction: the warm-up outlasts the bias."""
        momentum.lerp_(gradient, 0.1)
        self.variance.lerp_(gradient.square(), 0.01)
        weights -= self.rate * momentum / (self.variance.sqrt() + 1e-10)
