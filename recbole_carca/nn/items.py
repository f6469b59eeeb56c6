"""Item embeddings: an id embedding plus a linear function of the item's attributes."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from recbole_carca.nn.bags import sum_bags

INIT_STD = 0.02


@dataclass
class AttributeTable:
    """The attributes of N items in G groups: weighted tokens in CSR format, and dense features."""

    offsets: Tensor  # [N · G + 1]
    tokens: Tensor
    weights: Tensor
    n_tokens: int
    dense_features: list[Tensor]  # [N, J] for each column; J is 0 for most
    by_column: bool  # a group for each column, or one for all


class AttributeEncoder(nn.Module):
    """Holds attributes in non-persistent buffers: they are not in the state dict, and dense ones are not copied."""

    offsets: Tensor
    tokens: Tensor
    weights: Tensor

    def __init__(self, table: AttributeTable, hidden_size: int) -> None:
        super().__init__()
        for name in ("offsets", "tokens", "weights"):
            self.register_buffer(name, getattr(table, name), persistent=False)
        for column, values in enumerate(table.dense_features):
            self.register_buffer(f"dense_features_{column}", values, persistent=False)
        self.dense_dims = [values.shape[1] for values in table.dense_features]
        self.n_groups = len(table.dense_features) if table.by_column else 1
        self.token_embedding = nn.Parameter(torch.randn(table.n_tokens, hidden_size) * INIT_STD)
        self.dense_embedding = nn.Parameter(torch.randn(sum(self.dense_dims), hidden_size) * INIT_STD)

    def forward(self, items: Tensor | None) -> Tensor:
        """Map [n] ids, or None for all items, to [n, G, D]. Only these items' tokens are read."""
        bags = (self.tokens, self.offsets.diff(), self.weights) if items is None else self._gather_bags(items)
        embeddings = sum_bags(self.token_embedding, *bags)
        embeddings = embeddings.unflatten(0, (-1, self.n_groups))
        for column, weights in enumerate(self.dense_embedding.split(self.dense_dims)):
            if len(weights):
                term = self.get_buffer(f"dense_features_{column}")[slice(None) if items is None else items] @ weights
                group = self.offsets.new_full((1,), column % self.n_groups)
                embeddings = embeddings.index_add(1, group, term[:, None].to(embeddings.dtype))
        return embeddings

    def _gather_bags(self, items: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the tokens of `items`, the sizes of their [n · G] bags, and the token weights."""
        n_groups = self.n_groups
        bags = (items[:, None] * n_groups + torch.arange(n_groups, device=items.device)).flatten()
        starts = self.offsets[bags]
        counts = self.offsets[bags + 1] - starts
        bag_starts = counts.cumsum(0) - counts
        token_indices = (starts - bag_starts).repeat_interleave(counts)
        token_indices += torch.arange(len(token_indices), device=items.device)
        return self.tokens.index_select(0, token_indices), counts, self.weights.index_select(0, token_indices)


class ItemEncoder(nn.Module):
    """Embeds items. A cold-start item (`is_warm_item` is False) is embedded from its attributes only.

    With `feature_size`, attributes are embedded at that size and then projected, as in the CARCA paper.
    With `concatenate`, the id and group embeddings are concatenated instead of summed.
    """

    is_warm_item: Tensor

    def __init__(
        self,
        is_warm_item: Tensor,
        table: AttributeTable | None,
        hidden_size: int,
        id_dropout: float,
        feature_size: int | None = None,
        concatenate: bool = False,
    ) -> None:
        super().__init__()
        self.concatenate = concatenate
        self.sparse_gradient = False  # set by a trainer that accumulates into a dense gradient buffer
        self.register_buffer("is_warm_item", is_warm_item, persistent=False)  # [N]
        self.id_embedding = nn.Parameter(torch.randn(len(is_warm_item), hidden_size) * INIT_STD)
        self.attributes = AttributeEncoder(table, feature_size or hidden_size) if table else None
        self.id_dropout = id_dropout if table else 0.0
        self.id_projection = nn.Linear(hidden_size, hidden_size) if feature_size else nn.Identity()
        self.feature_projection = nn.Linear(feature_size, hidden_size, bias=False) if feature_size else nn.Identity()

    def forward(self, items: Tensor | None) -> Tensor:
        """Map [n] ids, or None for all items, to [n, D], or with `concatenate` to [n, (1 + G) · D]."""
        id_mask = self.is_warm_item if items is None else self.is_warm_item[items]
        if self.training and self.id_dropout:
            id_mask = id_mask & (torch.rand(len(id_mask), device=id_mask.device) >= self.id_dropout)
        rows: Tensor = self.id_embedding
        if items is not None:
            rows = F.embedding(items, rows, sparse=True) if self.sparse_gradient else rows.index_select(0, items)
        embeddings = self.id_projection(rows * id_mask[:, None])
        if self.attributes is None:
            return embeddings
        groups = self.feature_projection(self.attributes(items))
        return torch.cat([embeddings, groups.flatten(1)], dim=1) if self.concatenate else embeddings + groups.squeeze(1)
