"""Rank each evaluation sample's target among its candidates."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from recbole.data.interaction import Interaction
from tqdm import tqdm

from recbole_carca import compat
from recbole_carca.config.run_config import RunConfig
from recbole_carca.data.batching import get_eval_batch_size
from recbole_carca.data.interactions import VALID
from recbole_carca.data.recbole_dataset import InteractionDataset
from recbole_carca.distributed import DistributedContext
from recbole_carca.errors import InputError
from recbole_carca.evaluation.negative_sampling import sample_negatives, validate_catalog_size


class Scorer(Protocol):
    def __call__(self, samples: Interaction, candidates: torch.Tensor | None, is_live: bool = False) -> torch.Tensor:
        """Score [B, C] candidates, or the catalog if None: [B, C] or [B, N]. See `Batch` for `is_live`."""


@dataclass
class Ranking:
    """One entry for each of R samples."""

    targets: np.ndarray  # indices into the interactions
    ranks: np.ndarray  # from 1; 0 for a target that `exclude_seen` filters
    mean_ranks: np.ndarray  # ties averaged; last for a target that `exclude_seen` filters
    n_candidates: np.ndarray  # the target included
    top_items: np.ndarray  # [R, K], 0 where there are fewer candidates; K is 0 unless a metric needs it
    digest: str = ""  # equal digests mean equal interactions, catalog, targets, negatives and filtered items

    def get_arrays(self) -> list[np.ndarray]:
        return [self.targets, self.ranks, self.mean_ranks, self.n_candidates, self.top_items]

    def __getitem__(self, rows: np.ndarray) -> Ranking:
        return Ranking(*(array[rows] for array in self.get_arrays()), digest=self.digest)  # type: ignore[misc, arg-type]


class RankingEvaluator:
    """The samples of one split with their candidates, which are the same for every model and training seed."""

    def __init__(
        self, config: RunConfig, dataset: InteractionDataset, distributed: DistributedContext | None = None
    ) -> None:
        """`config` has `exclude_seen` resolved."""
        self._distributed = distributed or DistributedContext()
        self._dataset, self._interactions, self._config = dataset, dataset.data.interactions, config
        modes, self._exclude_seen = config.evaluation.eval_args.mode, bool(config.evaluation.exclude_seen)
        self._mode = modes.valid if dataset.split == VALID else modes.test
        validate_catalog_size(self._interactions, dataset.targets, self._mode)
        self._tie_breakers = self._create_rng(1).random(len(dataset))

    def _create_rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self._config.evaluation.eval_seed, self._dataset.split or 0, stream])

    @cached_property
    def candidates(self) -> np.ndarray | None:
        """[R, 1 + n] items with the target first, or None under full sort."""
        if self._mode == "full":
            return None
        targets = self._dataset.targets
        negatives = sample_negatives(self._interactions, targets, self._mode, self._create_rng(0))
        return np.hstack([self._interactions.items[targets, None], negatives], dtype=np.int32)

    @cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256(f"{self._dataset.data.digest} {self._exclude_seen}".encode())
        for array in (self._dataset.targets, self._tie_breakers, self.candidates):
            digest.update(b"all" if array is None else array.astype("<f8").tobytes())
        return digest.hexdigest()

    def rank_targets(self, scorer: Scorer, top_k: int = 0, show_progress: bool = False) -> Ranking:
        config = self._config
        # Samples of similar length share a batch, so that little padding is scored.
        order = np.argsort(self._interactions.positions[self._dataset.targets], kind="stable")
        scores_catalog = self.candidates is None or not config.spec.is_native
        batch_size = get_eval_batch_size(self._interactions.n_items if scores_catalog else 1)
        batch_size = min(batch_size, config.evaluation.eval_batch_size)
        batches = np.split(order, range(batch_size, len(order), batch_size))
        with compat.preserve_random_state(config.device.type == "cuda"):
            torch.manual_seed(config.training.seed)  # some of RecBole's models add noise to their scores
            progress = tqdm(batches[self._distributed.shard], desc="Evaluate", leave=False, disable=not show_progress)
            parts = self._distributed.all_gather([self._rank_batch(scorer, rows, top_k) for rows in progress])
        ranking = Ranking(*map(np.concatenate, zip(*(part.get_arrays() for part in parts), strict=True)))  # type: ignore[arg-type]
        ranking.digest = self._digest
        return ranking[np.argsort(order)]

    def _rank_batch(self, scorer: Scorer, rows: np.ndarray, top_k: int) -> Ranking:
        interactions, device = self._interactions, self._config.device
        targets = self._dataset.targets[rows]
        candidates = None if self.candidates is None else torch.from_numpy(self.candidates[rows]).long().to(device)
        scored = scorer(self._dataset.build_samples(targets), candidates)
        scores = (scored if scored.dtype == torch.float64 else scored.float()).cpu().numpy()
        if candidates is None:
            scores[:, 0] = 0
        if np.isnan(scores.min()):
            raise InputError(f"{self._config.spec.name} gave NaN scores, which cannot be ranked. Lower learning_rate.")

        # From here NaN marks what is not ranked: it compares as neither above nor equal.
        columns = interactions.items[targets] if candidates is None else np.zeros_like(targets)
        target_scores = scores[np.arange(len(rows)), columns][:, None]
        scores[np.arange(len(rows)), columns] = np.nan
        is_filtered = interactions.is_repeat[targets] & self._exclude_seen
        n_candidates = np.full(len(rows), scores.shape[1])
        if candidates is None:
            scores[:, 0] = np.nan
            n_candidates -= 1
            if self._exclude_seen:
                scores[interactions.gather_seen_items(targets)] = np.nan
                n_candidates -= self._seen_item_counts[targets] - is_filtered
        above, tied = _count_rows(scores > target_scores), _count_rows(scores == target_scores)
        ranks = np.where(is_filtered, 0, 1 + above + (self._tie_breakers[rows] * (tied + 1)).astype(np.int64))
        return Ranking(
            targets=targets,
            ranks=ranks,
            mean_ranks=np.where(is_filtered, n_candidates, 1 + above + tied / 2),
            n_candidates=n_candidates,
            top_items=self._select_top_items(scores, rows, ranks, top_k),
        )

    @cached_property
    def _seen_item_counts(self) -> np.ndarray:
        """[E]: how many distinct items the user has seen before each interaction."""
        counts = np.cumsum(~self._interactions.is_repeat) - ~self._interactions.is_repeat
        return counts - counts[self._interactions.offsets[self._interactions.users]]

    def _select_top_items(self, scores: np.ndarray, rows: np.ndarray, ranks: np.ndarray, top_k: int) -> np.ndarray:
        """List the best items, with the target at its rank. Ties are broken by a fixed permutation."""
        top = np.zeros((len(rows), top_k), dtype=np.int64)
        if not top_k:
            return top
        shuffle = self._create_rng(2).permutation(scores.shape[1])
        keys = torch.from_numpy(scores[:, shuffle]).nan_to_num_(nan=-torch.inf)
        best = shuffle[keys.topk(min(top_k, scores.shape[1])).indices.numpy()]
        items = best if self.candidates is None else np.take_along_axis(self.candidates[rows], best, axis=1)
        top[:, : best.shape[1]] = np.where(np.isnan(np.take_along_axis(scores, best, axis=1)), 0, items)
        list_ranks, target_ranks = np.arange(1, top_k + 1), np.where(ranks > 0, ranks, top_k + 1)[:, None]
        top = np.where(list_ranks > target_ranks, np.roll(top, 1, axis=1), top)
        return np.where(list_ranks == target_ranks, self._interactions.items[self._dataset.targets[rows], None], top)


def _count_rows(mask: np.ndarray) -> np.ndarray:
    """Count each row's True elements. On long rows this is several times faster than a sum along the axis."""
    return np.fromiter(map(np.count_nonzero, mask), np.int64, len(mask))
