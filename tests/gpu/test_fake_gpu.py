"""The fake GPU must reject what CUDA rejects, or the other tests here would prove nothing without a GPU."""

import pytest
import torch

REJECTED = {
    "a sum": lambda x: x + torch.ones(3),
    "a matmul": lambda x: x @ torch.ones(3),
    "concatenation": lambda x: torch.cat([x, torch.ones(3)]),
    "stacking a number": lambda x: torch.stack([x[0], torch.ones(())]),
    "adding into the host": lambda x: torch.zeros(()).add_(x[0]),
    "indexing the host": lambda x: torch.ones(4)[x.long()],
    "selecting by the host": lambda x: x.index_select(0, torch.tensor([1])),
    "the host's generator": lambda x: x.normal_(generator=torch.Generator()),
    "NumPy": lambda x: x.numpy(),
}


@pytest.mark.parametrize("operation", REJECTED)
def test_an_operation_across_devices_is_rejected(gpu_device, operation):
    with pytest.raises((RuntimeError, TypeError), match=r"device|generator"):
        REJECTED[operation](torch.ones(3, device=gpu_device))


def test_host_indices_and_scalars_are_accepted(gpu_device):
    x = torch.tensor([[1.0, 2], [3, 4]], device=gpu_device)
    x.T[[1]] *= torch.tensor(10.0)
    assert x.device.type == gpu_device.type
    assert x[torch.tensor([1, 0])].tolist() == [[3, 40], [1, 20]]


def test_a_graph_runs_only_when_replayed_and_keeps_the_recorded_host_scalars(gpu_device):
    total, graph, amount = torch.zeros(2, device=gpu_device), torch.cuda.CUDAGraph(), 1
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        total += (total + amount) * 2
    assert total.tolist() == [0, 0]
    amount = 100
    graph.replay()
    graph.replay()
    assert total.tolist() == [8, 8]
