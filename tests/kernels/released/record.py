"""Wrote the files beside it, with release 49091ae installed. They stand for users' files, so never write them again."""

import io
import json
import zipfile
from pathlib import Path

import torch
from torch.utils._pytree import tree_map_only

import absacap_kernels as ak

HERE = Path(__file__).parent
LAYERS = {
    "dual": {"hidden_dim": 5},
    "dense": {"transform": "dense", "rule": ak.RoutingRule(1.0, True, "squash", detach=True)},
    "shared": {"transform": "shared", "iterations": 2},
    "inputs": {"transform": "dense", "rule": ak.RoutingRule(1.0, True, "squash", softmax_over="inputs")},
}


class EveryOp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleDict({name: ak.CapsuleRouting(6, 4, 3, 4, **LAYERS[name]) for name in LAYERS})

    def forward(self, p, mask):
        dual, lengths = self.layers["dual"], mask.sum(1)
        span, square, heads = (lengths - 2, lengths // lengths), dual.w_in[0, :, :4], p[:, None]
        v, coupling = dual(p, mask, return_coupling=True)
        results = [
            coupling,
            *(layer(p, mask) for layer in self.layers.values()),
            ak.dynamic_routing(ak.prediction_vectors(p, dual.w_in, dual.w_out), rule="unit"),
            ak.local_context_mask(ak.squash(p), *span, 1),
            ak.guided_routing(p, p[:, 0], square[:3], square, square.T, 3.0, mask),
            ak.pooled_attention(heads, heads.sin(), heads.cos(), lengths, lengths, context=(*span, 2)),
            ak.margin_loss(v, lengths % 3, reduction="none")[:, None],
        ]
        return torch.cat([result.flatten(1) for result in results], 1)


def outcome(call, p, mask):
    """The result, and the gradient of p."""
    p = p.detach().requires_grad_()
    result = call(p, mask)
    return result.detach(), torch.autograd.grad(result.sin().sum(), p)[0]


def output_counts(program):
    """How many tensors each recorded op returns on each back end, as a file that was saved there unpacks them."""
    counts = {}
    for node in program.graph.nodes:
        if getattr(node.target, "namespace", None) == "absacap":
            given = tree_map_only(
                torch.fx.Node, lambda one: torch.empty_like(one.meta["val"], device="meta"), node.args
            )
            on_cuda = node.name.startswith(("dual_routing", "squash", "local_context_mask"))
            for backend in ("cpu", "triton", "cuda")[: 2 + on_cuda]:
                counts[f"{node.name} on {backend}"] = len(node.target(*given[:-1], backend))
    return counts


if __name__ == "__main__":
    torch.manual_seed(0)
    model = EveryOp()
    example = torch.randn(5, 6, 4) / 2, torch.arange(6) < torch.tensor([6, 3, 5, 2, 4])[:, None]
    torch.save(model.state_dict(), HERE / "state_dict.pt")
    torch.save(model.layers, HERE / "pickled_layers.pt")
    torch.jit.save(torch.jit.trace(model, example), traced := io.BytesIO())
    with zipfile.ZipFile(traced) as whole, zipfile.ZipFile(HERE / "traced.pt", "w") as kept:
        for name in whole.namelist():
            if not name.endswith(".debug_pkl"):  # these name folders
                kept.writestr(name, whole.read(name))
    program = torch.export.export(model, example)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # so does this
    torch.export.save(program, HERE / "exported.pt2")
    (HERE / "output_counts.json").write_text(json.dumps(output_counts(program), indent=1) + "\n")
    outcomes = {name: outcome(call, *example) for name, call in {"model": model, **model.layers}.items()}
    torch.save({"example": example, **outcomes}, HERE / "outcomes.pt")
    schemas = sorted(str(one) for one in torch._C._jit_get_all_schemas() if one.name.startswith("absacap::"))
    (HERE / "schemas.txt").write_text("\n".join(schemas) + "\n")
