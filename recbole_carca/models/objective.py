"""Score targets and negatives for the training loss."""

from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from recbole_carca.nn.heads import Candidates, Head
from recbole_carca.nn.recency import RepeatBias
from recbole_carca.nn.scatter import add_to_items

_CACHE_CHUNK_ELEMENTS, _MEMORY_CHUNK_ELEMENTS = 2**19, 2**25
_MIN_CANDIDATE_CHUNK_SIZE = 128


@dataclass
class TrainingLogits:
    """The logits of R targets and their negatives."""

    positive: Tensor  # [R]
    negative: Tensor  # [R, C], with -inf for what is not a negative of that target
    head: Head
    targets: Candidates
    negatives: Candidates


@dataclass
class EncodedRequests:
    """A batch's B · T requests, ready to score candidates: the network's head plus the repeat bias."""

    head: Head
    repeat_bias: RepeatBias | None

    def score_pairs(self, candidates: Candidates, items: Tensor) -> Tensor:
        """[B, T] items, one for each request, to [B, T]."""
        scores = self.head.score_pairs(candidates)
        return scores + self.repeat_bias.score_pairs(items) if self.repeat_bias else scores

    def score_rows(self, candidates: Candidates, items: Tensor) -> Tensor:
        """[B, C] items to [B, T, C]."""
        scores = self.head.score(candidates)
        return scores + self.repeat_bias.score_rows(items) if self.repeat_bias else scores

    def score_shared(self, candidates: Candidates, items: Tensor) -> Tensor:
        """[C] items to [B, T, C], in chunks: cache-sized for inference; large, and checkpointed, in training."""
        head, is_training = self.head, torch.is_grad_enabled()
        budget = _MEMORY_CHUNK_ELEMENTS if is_training or items.is_cuda else _CACHE_CHUNK_ELEMENTS
        size = max(budget // head.elements_per_candidate, 1 if is_training else _MIN_CANDIDATE_CHUNK_SIZE)
        chunks = zip(*(tensor.split(size) for tensor in candidates), strict=True)
        if size >= len(items):
            scores = head.score(candidates)
        elif is_training:
            scores = torch.cat([checkpoint(head.score, chunk, use_reentrant=False) for chunk in chunks], dim=2)
        else:  # a list of small results would fragment the heap
            first = head.score(next(chunks))
            scores = first.new_empty(*first.shape[:2], len(items))
            for output, chunk in zip(scores.split(size, dim=2), chain([first], map(head.score, chunks)), strict=True):
                output.copy_(chunk)
        return self.repeat_bias.add_shared(scores, items) if self.repeat_bias else scores

    def compute_logits(
        self,
        targets: Candidates,
        target_items: Tensor,
        negatives: Candidates,
        negative_items: Tensor,
        log_q: Tensor | None,
    ) -> TrainingLogits:
        """`negative_items` is [C] if shared, else [B, T, C]. `log_q` [C] is subtracted: the logQ correction."""
        positive = self.score_pairs(targets, target_items)
        if negative_items.dim() == 1:
            negative = self.score_shared(negatives, negative_items)
            if log_q is not None:
                negative = negative.sub_(log_q.to(negative.dtype))
            negative = add_to_items(
                negative, negative_items, target_items[:, :, None], positive.new_full((), -torch.inf)
            )
        else:
            columns = zip(*(tensor.unbind(2) for tensor in negatives), strict=True)
            negative = torch.stack(list(map(self.score_pairs, columns, negative_items.unbind(2), strict=True)), dim=2)
            negative = negative.masked_fill(negative_items == 0, -torch.inf)
        return TrainingLogits(positive.flatten(), negative.flatten(0, 1), self.head, targets, negatives)
