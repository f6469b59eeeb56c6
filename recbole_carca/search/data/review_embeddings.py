"""Review text as visible units: each item's doc2vec embedding, min-max scaled to [0, 1]."""

from functools import cached_property
from logging import getLogger
from typing import Any

import numpy as np
import torch
from scipy import sparse
lazy from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer  # a quarter of the startup time

from recbole_carca.data.review_features import compute_review_embeddings, tokenize_text
from recbole_carca.search.data.ratings import RatingLog

_NEIGHBOR_COUNT = 5

logger = getLogger(__name__)


class ReviewEmbeddings:
    """`embeddings` is [N, embedding_dim], or [N, 0] without reviews. Items without a review get the mean embedding."""

    def __init__(self, training: RatingLog, n_items: int, embedding_dim: int, seed: int) -> None:
        self._training, self._initial_embeddings = training, torch.zeros(n_items, 0)
        if training.reviews is not None:
            reviews = training.reviews.tolist()
            embeddings = compute_review_embeddings(training.items, reviews, n_items, embedding_dim, seed)
            if np.isnan(embeddings).all():
                logger.warning("Review features are disabled: the training reviews have too few tokens for doc2vec")
            else:
                embeddings -= np.nanmin(embeddings, axis=0)
                embeddings /= np.nanmax(embeddings, axis=0).clip(min=np.finfo(np.float32).tiny)
                embeddings = np.where(np.isnan(embeddings), np.nanmean(embeddings, axis=0), embeddings)
                self._initial_embeddings = torch.from_numpy(embeddings)
        self.embeddings = self._initial_embeddings.clone()

    def __bool__(self) -> bool:
        return self.embeddings.shape[1] > 0

    def apply_review(self, item: int, review: str) -> None:
        """Move an item's embedding halfway to that of `review`, replacing the effect of any earlier review.

        The review's embedding is the weighted mean over its nearest items by TF-IDF similarity. Refitting doc2vec would
        take many seconds and change every input of the trained RBMs.
        """
        self.embeddings[item] = self._initial_embeddings[item]
        if not (self and review):
            return
        vectorizer, transformer, items = self._tfidf_index
        similarities = (items @ transformer.transform(vectorizer.transform([[review]])).T).toarray()[:, 0]
        weights, nearest = torch.from_numpy(similarities).float().topk(min(_NEIGHBOR_COUNT, len(similarities)))
        if weights.sum() > 0:
            self.embeddings[item].lerp_(weights @ self._initial_embeddings[nearest] / weights.sum(), 0.5)

    @cached_property
    def _tfidf_index(self) -> tuple[Any, Any, sparse.csr_matrix]:
        """The vectorizer, transformer and [N, vocabulary] TF-IDF matrix of each item's concatenated reviews."""
        vectorizer, transformer = CountVectorizer(analyzer=tokenize_text), TfidfTransformer(sublinear_tf=True)
        items, count = self._training.items, len(self._training.items)
        item_indicator = sparse.csr_matrix((np.ones(count), (items, np.arange(count))), (len(self.embeddings), count))
        token_counts = item_indicator @ vectorizer.fit_transform(self._training.reviews)
        return vectorizer, transformer, transformer.fit_transform(token_counts)
