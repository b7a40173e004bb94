"""DTensors and FSDP2, on two processes."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from absacap_kernels import (
    CapsuleRouting,
    ConvCapsules,
    EMRouting,
    InterestRouting,
    InvertedAttentionRouting,
    RoutingRule,
    guided_routing,
)

from ..support.cases import CORE
from ..support.driver import output_of, upstream_for
from ..support.operands import public_function

pytestmark = pytest.mark.slow


def _ops_on_shards(mesh):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    for case in CORE:
        inputs = case.resized(B=5).inputs()  # the shards differ in size
        spread = {
            name: distribute_tensor(tensor, mesh, [Shard(0) if case.axes[name].startswith("B") else Replicate()])
            for name, tensor in inputs.items()
            if tensor is not None
        }
        found = []
        for tensors in (inputs, inputs | spread):
            leaves = [tensors[name].requires_grad_() for name in case.floats]
            output = output_of(public_function(case.op)(**tensors, **case.options))
            whole = output if tensors is inputs else output.full_tensor()
            grads = torch.autograd.grad(whole, leaves, upstream_for(whole))
            found.append([whole, *(grad if tensors is inputs else grad.full_tensor() for grad in grads)])
        assert_close(*found, rtol=1e-4, atol=1e-5, msg=lambda text, case=case: f"{case}: {text}")
        assert output.placements == (Shard(0) if output.dim() else Replicate(),)


def _an_ordinary_scalar_among_shards(mesh):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    samples, weights = [torch.randn(4, 5, 6), torch.randn(4, 6)], [torch.randn(rows, 6) for rows in (3, 6, 6)]
    scale = torch.tensor(2.0, requires_grad=True)
    whole = guided_routing(*samples, *weights, scale, None)
    samples = [distribute_tensor(tensor, mesh, [Shard(0)]) for tensor in samples]
    weights = [distribute_tensor(tensor, mesh, [Replicate()]) for tensor in weights]
    gathered = guided_routing(*samples, *weights, scale, None).full_tensor()
    assert_close(*(torch.autograd.grad(output.square().sum(), scale) for output in (gathered, whole)))


def _layers():
    return [
        (CapsuleRouting(7, 4, 3, 6), [(7, 4)]),
        (CapsuleRouting(None, 4, 3, 6, transform="shared"), [(7, 4)]),
        (CapsuleRouting(7, 4, 3, 6, transform="dense", bias=True, learn_prior=True), [(7, 4)]),
        (EMRouting(7, 3, pose_size=2), [(7, 2, 2), (7,)]),
        (InvertedAttentionRouting(7, 4, 3, 6), [(7, 4)]),
        (InterestRouting(4, 3, transform="shared"), [(7, 4)]),
    ]


def _layers_on_shards(mesh):
    from torch.distributed.tensor import Shard, distribute_module, distribute_tensor

    others = [
        (CapsuleRouting(7, 4, 3, 6, transform="dense", rule=RoutingRule(batch_logits=True)), [(7, 4)]),
        (InterestRouting(4, 3), [(7, 4)]),
        (EMRouting(2, 3, pose_size=2, coordinates=True), [(2, 3, 2, 2, 2), (2, 3, 2)]),
        (ConvCapsules(CapsuleRouting(8, 4, 3, 6), 2), [(3, 3, 2, 4)]),
    ]
    for layer, shapes in _layers() + others:
        inputs = [torch.rand(6, *shape) for shape in shapes]
        spread = distribute_module(copy.deepcopy(layer), mesh)
        with torch.random.fork_rng(devices=[]):  # for the same random first logits
            got = tree_leaves(spread(*(distribute_tensor(tensor, mesh, [Shard(0)]) for tensor in inputs)))
        got, want = [part.full_tensor() for part in got], tree_leaves(layer(*inputs))
        assert_close(got, want, rtol=1e-4, atol=1e-5)
        for parts in (got, want):
            sum((part * upstream_for(part)).sum() for part in parts).backward()
        grads = [weight.grad.full_tensor() for weight in spread.parameters()]
        assert_close(grads, [weight.grad for weight in layer.parameters()], rtol=1e-3, atol=1e-4)


def _fsdp_from_the_meta_device(mesh):
    from torch.distributed.fsdp import fully_shard

    with torch.device("meta"):
        empty = _layers()
    for (sharded, shapes), (whole, _) in zip(empty, _layers(), strict=True):
        fully_shard(sharded, mesh=mesh).to_empty(device="cpu").reset_parameters()
        weights = {name: weight.full_tensor() for name, weight in sharded.state_dict().items()}
        for name, fresh in whole.state_dict().items():
            assert_close(weights[name].norm(), fresh.norm(), rtol=0.3, atol=0)
        whole.load_state_dict(weights)

        torch.manual_seed(1)  # the shards drew unequal amounts
        inputs = [torch.rand(6, *shape) for shape in shapes]
        sum(part.square().sum() for part in tree_leaves(whole(*inputs))).div(2).backward()
        own = [tensor.chunk(2)[dist.get_rank()] for tensor in inputs]
        sum(part.square().sum() for part in tree_leaves(sharded(*own))).backward()
        for got, want in zip(sharded.parameters(), whole.parameters(), strict=True):
            assert_close(got.grad.full_tensor(), want.grad, rtol=1e-4, atol=1e-5)


def _process(rank, store):
    from torch.distributed.device_mesh import init_device_mesh

    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    for check in (_ops_on_shards, _an_ordinary_scalar_among_shards, _layers_on_shards, _fsdp_from_the_meta_device):
        torch.manual_seed(0)
        check(mesh)
    dist.destroy_process_group()


def test_sharded_results_and_gradients_equal_whole_ones(tmp_path):
    torch.multiprocessing.spawn(_process, args=(tmp_path / "store",), nprocs=2)
