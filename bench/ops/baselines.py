"""The ops in plain PyTorch, for ordinary finite inputs. They take the ops' own argument names.

The textbook form follows the papers. The factored form uses algebra, or torch's fused attention, to avoid large
intermediates. Neither shares code with the library's reference, so in float64 the first is also the oracle.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from absacap_kernels import RoutingRule

Context = tuple[Tensor, Tensor, int] | None


def squash(x: Tensor, c: float = 0.5) -> Tensor:
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return x * (length / (length.square() + c))


def local_context_mask(x: Tensor, start: Tensor, length: Tensor, window: int) -> Tensor:
    offset = torch.arange(x.shape[1], device=x.device) - (start + 0.5 * (length - 1)).unsqueeze(1)
    return (offset.abs() <= window).to(x.dtype).unsqueeze(2) * x


def margin_loss(v: Tensor, target: Tensor) -> Tensor:
    length = v.norm(dim=2)
    present = target.unsqueeze(1) == torch.arange(v.shape[1], device=v.device)
    losses = torch.where(present, (0.8 - length).relu().square(), 0.5 * (length - 0.2).relu().square())
    return losses.sum() / len(v)


def prediction_vectors(p: Tensor, w_in: Tensor | None, w_out: Tensor) -> Tensor:
    return torch.einsum("bih,jhd->bijd", _project(p, w_in), w_out)


def dynamic_routing(u_hat: Tensor, iterations: int, rule: RoutingRule, mask: Tensor | None) -> Tensor:
    votes = u_hat if mask is None else u_hat * mask[:, :, None, None]
    logits = votes.new_zeros(votes.shape[:3])
    s = votes.sum(1) / votes.shape[2]  # the first couplings are all 1 / J
    for _ in range(iterations - 1):
        agreement = (_constant_if(rule, votes) * _probe(s, rule).unsqueeze(1)).sum(3)
        logits = logits + agreement if rule.accumulate else agreement
        s = (logits.softmax(2).unsqueeze(3) * votes).sum(1)
    return squash(s, rule.c)


def dual_routing(
    p: Tensor, w_in: Tensor | None, w_out: Tensor, iterations: int, rule: RoutingRule, mask: Tensor | None
) -> Tensor:
    return dynamic_routing(prediction_vectors(_zero_masked(p, mask), w_in, w_out), iterations, rule, None)


def dense_routing(p: Tensor, weight: Tensor, iterations: int, rule: RoutingRule, mask: Tensor | None) -> Tensor:
    return dynamic_routing(torch.einsum("bik,jidk->bijd", _zero_masked(p, mask), weight), iterations, rule, None)


def guided_routing(
    x: Tensor, aspect: Tensor, guide: Tensor, w_aspect: Tensor, w_guide: Tensor, scale: Tensor, mask: Tensor
) -> Tensor:
    p = squash(x, 1)
    relevance = torch.bmm(p @ w_aspect, squash(aspect, 1).unsqueeze(2))  # [B,n,1]
    u = relevance.where(mask.unsqueeze(2), -torch.inf).softmax(1)
    w = F.linear(p @ w_guide, squash(guide, 1)).softmax(2)  # [B,n,J]
    return squash(scale * torch.bmm((u * w).mT, p), 1)


def attention(q: Tensor, k: Tensor, v: Tensor, q_lengths: Tensor, k_lengths: Tensor, context: Context) -> Tensor:
    """[B,N,m,d], with -inf for the queries that are padding."""
    logits = q @ _in_context(k, context).mT * q.shape[3] ** -0.5
    heads = logits.where(kept_tokens(k, k_lengths).mT, -torch.inf).softmax(3) @ _in_context(v, context)
    return heads.where(kept_tokens(q, q_lengths), -torch.inf)


def pooled_attention(q: Tensor, k: Tensor, v: Tensor, q_lengths: Tensor, k_lengths: Tensor, context: Context) -> Tensor:
    return attention(q, k, v, q_lengths, k_lengths, context).max(2).values


def kept_tokens(heads: Tensor, lengths: Tensor, context: Context = None) -> Tensor:
    """Which tokens of [B,N,n,d] are no padding and lie in the context: bool [B,1,n,1]."""
    return _in_context(torch.arange(heads.shape[2], device=heads.device)[:, None] < lengths.view(-1, 1, 1, 1), context)


def factored_dual_routing(
    p: Tensor, w_in: Tensor | None, w_out: Tensor, iterations: int, rule: RoutingRule, mask: Tensor | None
) -> Tensor:
    """Each pass is attention between the I vectors q and J keys, all of width H."""
    q = _project(_zero_masked(p, mask), w_in).contiguous()

    def next_sums(probe: Tensor) -> Tensor:
        keys = torch.bmm(probe, _constant_if(rule, w_out).mT).transpose(0, 1)  # [B,J,H]
        coupling = torch.bmm(keys, _constant_if(rule, q).mT).softmax(1)  # [B,J,I]
        return torch.bmm(torch.bmm(coupling, q).transpose(0, 1), w_out)

    mean = (q.sum(1) / len(w_out)).expand(len(w_out), -1, -1)
    return _iterate(torch.bmm(mean, w_out), next_sums, iterations, rule)


def factored_dense_routing(
    p: Tensor, weight: Tensor, iterations: int, rule: RoutingRule, mask: Tensor | None
) -> Tensor:
    """Each pass is two matrix products per output capsule, over all K·I input numbers at once."""
    columns = _zero_masked(p, mask).mT.contiguous()  # [B,K,I]
    matrices = weight.movedim(3, 1).flatten(1, 2)  # [J,K·I,D]

    def next_sums(probe: Tensor) -> Tensor:
        pulled_back = torch.bmm(probe, _constant_if(rule, matrices).mT).unflatten(2, columns.shape[1:])  # [J,B,K,I]
        coupling = (pulled_back * _constant_if(rule, columns)).sum(2).softmax(0)  # [J,B,I]
        return torch.bmm((coupling.unsqueeze(2) * columns).flatten(2), matrices)

    return _iterate(torch.matmul(columns.flatten(1), matrices) / len(weight), next_sums, iterations, rule)


def factored_guided_routing(
    x: Tensor, aspect: Tensor, guide: Tensor, w_aspect: Tensor, w_guide: Tensor, scale: Tensor, mask: Tensor
) -> Tensor:
    """The weights go into the 1 + J keys, and each token's squash into its logits and couplings."""
    own_key, class_keys = F.linear(squash(aspect, 1), w_aspect), F.linear(squash(guide, 1), w_guide)
    keys = torch.cat([own_key.unsqueeze(1), class_keys.expand(len(x), -1, -1)], 1)
    length = torch.linalg.vector_norm(x, dim=2).unsqueeze(1)
    factor = length / (length.square() + 1)  # [B,1,n]
    relevance, agreement = (factor * torch.bmm(keys, x.mT)).split([1, len(guide)], 1)
    u = relevance.where(mask.unsqueeze(1), -torch.inf).softmax(2)
    return squash(torch.bmm(agreement.softmax(1) * (scale * u * factor), x), 1)


def factored_pooled_attention(
    q: Tensor, k: Tensor, v: Tensor, q_lengths: Tensor, k_lengths: Tensor, context: Context
) -> Tensor:
    kept_keys = kept_tokens(k, k_lengths).mT
    heads = F.scaled_dot_product_attention(q, _in_context(k, context), _in_context(v, context), kept_keys)
    return heads.where(kept_tokens(q, q_lengths), -torch.inf).max(2).values


def _in_context(heads: Tensor, context: Context) -> Tensor:
    if context is None:
        return heads
    return heads * local_context_mask(heads.new_ones(len(heads), heads.shape[2], 1), *context).unsqueeze(1)


def _iterate(s: Tensor, next_sums: Callable[[Tensor], Tensor], iterations: int, rule: RoutingRule) -> Tensor:
    """Routes from the first pass's sums [J,B,D]. Logits are linear in the probe, so probes accumulate instead."""
    probe = None
    for _ in range(iterations - 1):
        latest = _probe(s, rule)
        probe = probe + latest if rule.accumulate and probe is not None else latest
        s = next_sums(probe)
    return squash(s, rule.c).transpose(0, 1)


def _project(p: Tensor, w_in: Tensor | None) -> Tensor:
    return p if w_in is None else torch.einsum("bik,ikh->bih", p, w_in)


def _zero_masked(p: Tensor, mask: Tensor | None) -> Tensor:
    return p if mask is None else p * mask.unsqueeze(2)


def _constant_if(rule: RoutingRule, x: Tensor) -> Tensor:
    return x.detach() if rule.detach else x


def _probe(s: Tensor, rule: RoutingRule) -> Tensor:
    s = _constant_if(rule, s)
    if rule.probe == "unit":
        return s / s.norm(dim=-1, keepdim=True)
    return squash(s, rule.c) if rule.probe == "squash" else s


TEXTBOOK: dict[str, Callable[..., Tensor]] = {
    "squash": squash,
    "local_context_mask": local_context_mask,
    "margin_loss": margin_loss,
    "prediction_vectors": prediction_vectors,
    "dynamic_routing": dynamic_routing,
    "dual_routing": dual_routing,
    "dense_routing": dense_routing,
    "guided_routing": guided_routing,
    "pooled_attention": pooled_attention,
}
FACTORED: dict[str, Callable[..., Tensor]] = {
    "dual_routing": factored_dual_routing,
    "dense_routing": factored_dense_routing,
    "guided_routing": factored_guided_routing,
    "pooled_attention": factored_pooled_attention,
}
