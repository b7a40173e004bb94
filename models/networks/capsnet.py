"""CapsNet (on word vectors), CapsNet-BERT (on a transformer), and their -DR ablations.

The model is that of Jiang et al. 2019 (ACL Anthology D19-1654). Equation numbers are those of its restatement,
"Research on Aspect-Level Sentiment Analysis Based on Text Comments".
B batch, n tokens, d embedding width, D capsule width.
"""

from typing import Any

import torch
from torch import Tensor, nn

from absacap_kernels import dual_routing, guided_routing, margin_loss, squash

from ..settings import CapsnetDRSettings, CapsnetSettings
from ..text.tokenizer import Tokenizer
from .base import Evidence, Network, Output
from .batches import Part, Tokens
from .encoders import WordVectors
from .guide import initial_guide
from .layers import BiGru, Linear, append_aspect
from .sequences import length_mask, mean_of, take

_VECTOR_DEVIATION = 0.4  # About GloVe's, for the vectors that are learned beside it


class CapsNet(Network):
    settings: CapsnetSettings

    def build(self) -> None:
        d, width = self.encoder.width, self.settings.capsule_width
        self.recurrent = isinstance(self.encoder, WordVectors)
        if self.recurrent:
            self.gru = BiGru(2 * d, d, self.settings.layers)
            if not self.reads_mention:
                count = len(self.task.categories.names)
                self.categories = nn.Parameter(torch.randn(count, d) * _VECTOR_DEVIATION)
            elif self.settings.placeholder:
                self.placeholder = nn.Parameter(torch.randn(d) * _VECTOR_DEVIATION)
        self.primary = Linear(2 * d if self.recurrent else d, width)
        self.aspect = nn.Linear(d, width)
        self.w_aspect = _xavier(width)
        self.scale = nn.Parameter(torch.tensor(5.0))
        self.build_routing(width)

    def build_routing(self, width: int) -> None:
        self.w_guide = _xavier(width)
        self.guide = nn.Parameter(torch.zeros(len(self.task.labels), width))

    @torch.no_grad()
    def initialise_from_encoder(self, tokenizer: Tokenizer) -> None:
        self.guide.copy_(initial_guide(self.encoder, tokenizer, self.task.labels, self.settings.capsule_width))

    def capsules(self, tokens: Tokens) -> tuple[Tensor, Tensor, Tensor]:
        """Primary [B, n, D] and aspect [B, D] capsules before their squash (eq. 6–7), and which of the n are real."""
        h, a, lengths = self.read_with_gru(tokens) if self.recurrent else self.read_with_transformer(tokens)
        mask = length_mask(h, lengths)
        x, aspect = self.dropout(self.primary(h, mask)), self.dropout(self.aspect(a))
        return x.to(self.dtype), aspect.to(self.dtype), mask  # From here on, never in half precision

    def forward(self, tokens: Tokens, labels: Tensor | None = None) -> Output:
        # Category capsules (eq. 8–11): [B, classes, D]. The longest one wins.
        classes = self.route(*self.capsules(tokens))

        # Margin loss (eq. 12).
        loss = None if labels is None else margin_loss(classes, labels, 0.9, 0.1, 0.6, backend=self.backend)
        return Output(loss=loss, scores=torch.linalg.vector_norm(classes, dim=-1))

    def read_with_gru(self, tokens: Tokens) -> tuple[Tensor, Tensor, Tensor]:
        """h [B, n, 2d], a [B, d] and the sentences' lengths."""
        vectors = self.encoder(tokens)
        e, lengths = take(vectors, tokens["sentence"]), tokens["sentence"]["length"]
        a = mean_of(vectors, tokens["mention"]) if self.reads_mention else self.categories[tokens["category"]]
        if self.reads_mention and self.settings.placeholder:
            e, lengths = _replace_mention(e, lengths, tokens["mention"], self.placeholder)
        e, a = self.dropout(e), self.dropout(a)

        # E_i = [e_i; a] (eq. 4), and h = BiGRU(E) + E (eq. 5).
        return self.dropout(self.gru(e, a, lengths) + append_aspect(e, a)), a, lengths

    def read_with_transformer(self, tokens: Tokens) -> tuple[Tensor, Tensor, Tensor]:
        """h is the first segment, and a the mean of the second."""
        states = self.encoder(tokens)
        a = mean_of(states, tokens["aspect"])
        if self.reads_mention and self.settings.add_mention:  # Otherwise two mentions of one word score alike.
            a = a + mean_of(states, tokens["mention"])
        return take(states, tokens["sentence"]), a, tokens["sentence"]["length"]

    def route(self, x: Tensor, aspect: Tensor, mask: Tensor) -> Tensor:
        """Aspect-aware normalisation u_i (eq. 8), guided couplings w_ij (eq. 9–10) and their sum (eq. 11)."""
        keep = self.dropout(x.new_ones(len(x), *self.guide.shape)) if self.training else None
        weights = self.guide, self.w_aspect, self.w_guide, self.scale
        return guided_routing(x, aspect, *weights, mask, keep=keep, backend=self.backend)

    def normalise(self, x: Tensor, aspect: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The squashed capsules p_i [B, n, D], and their weights u_i [B, n] (eq. 8)."""
        p, a = squash(x, c=1.0, backend=self.backend), squash(aspect, c=1.0, backend=self.backend)
        return p, (p * (a @ self.w_aspect.T)[:, None]).sum(2).masked_fill(~mask, -torch.inf).softmax(1)

    def couplings(self, p: Tensor, u: Tensor, mask: Tensor) -> Tensor:
        """w_ij [B, n, classes] (eq. 9–10), which `guided_routing` never builds."""
        return (p @ self.w_guide @ squash(self.guide, c=1.0, backend=self.backend).T).softmax(2)

    def evidence(self, tokens: Tokens) -> Evidence:
        x, aspect, mask = self.capsules(tokens)
        p, u = self.normalise(x, aspect, mask)
        merged = self.recurrent and self.reads_mention and self.settings.placeholder
        return Evidence(attention=u[mask], token_couplings=self.couplings(p, u, mask)[mask], merged_mention=merged)


class CapsNetDR(CapsNet):
    """Dynamic routing in place of the guide."""

    settings: CapsnetDRSettings

    def build_routing(self, width: int) -> None:
        # Shared by all tokens
        self.w_classes = nn.Parameter(torch.randn(len(self.task.labels), width, width) * width**-0.5)

    def initialise_from_encoder(self, tokenizer: Tokenizer) -> None:
        """There is no guide to start."""

    def route(self, x: Tensor, aspect: Tensor, mask: Tensor) -> Tensor:
        classes: Tensor = self.agree(*self.normalise(x, aspect, mask), mask)
        return classes

    def couplings(self, p: Tensor, u: Tensor, mask: Tensor) -> Tensor:
        """Those of the last pass."""
        couplings: Tensor = self.agree(p, u, mask, return_coupling=True)[1]
        return couplings

    def agree(self, p: Tensor, u: Tensor, mask: Tensor, return_coupling: bool = False) -> Any:
        arguments = self.scale * u[..., None] * p, None, self.w_classes, self.settings.iterations, "sabour", mask
        return dual_routing(*arguments, return_coupling=return_coupling, backend=self.backend)


def _replace_mention(e: Tensor, lengths: Tensor, mention: Part, placeholder: Tensor) -> tuple[Tensor, Tensor]:
    """Puts one placeholder where the term's words were, and closes the gap."""
    positions, start = torch.arange(e.shape[1], device=e.device), mention["start"][:, None]
    removed = mention["length"] - 1
    sources = (positions + (positions > start) * removed[:, None]).clamp(max=e.shape[1] - 1)
    closed = e.gather(1, sources[..., None].expand_as(e))
    return closed.where((positions != start)[..., None], placeholder), lengths - removed


def _xavier(width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, width)))
