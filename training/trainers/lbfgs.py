"""Full-batch minimization with L-BFGS."""

from collections.abc import Callable

import torch
from torch import Tensor


def minimize_loss(compute_loss: Callable[[Tensor], Tensor], initial_values: Tensor, max_iterations: int) -> Tensor:
    """Returns the argument that minimizes the scalar `compute_loss`, starting from `initial_values`."""
    values = initial_values.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([values], max_iter=max_iterations, history_size=10, line_search_fn="strong_wolfe")

    def evaluate_loss() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss(values)
        loss.backward()
        return loss.detach()

    optimizer.step(evaluate_loss)
    return values.detach()
