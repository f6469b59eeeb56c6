"""A synthetic data set with known preferences, and the search objects built from it."""

import numpy as np
import pandas as pd
import torch

from recbole_carca.search.config import load_search_config
from recbole_carca.search.data.features import SearchFeatures, UserBatch
from recbole_carca.search.data.loading import load_ratings
from tests.support import ITEM, TIME, USER, write_dataset

RATING, REVIEW, TITLE, GENRE = "rating:float", "review:token_seq", "title:token_seq", "genre:token_seq"
GENRES = ["jazz", "folk", "metal", "opera"]
MOODS = ["calm", "loud", "sad"]
REVIEW_TEXTS = {1: "awful noise", 2: "dull", 3: "passable", 4: "good songs", 5: "a masterpiece"}


def get_genre(item_id):
    return GENRES[int(item_id[1:]) % len(GENRES)]


def build_tables(n_users=24, n_items=80, lengths=(30, 50), seed=0):
    """Each user prefers two of the four genres. Every third item has a positive bias that no tag encodes."""
    rng = np.random.default_rng(seed)
    ids = [f"i{item_index:02}" for item_index in range(n_items)]
    items = {
        ITEM: ids,
        TITLE: [f"Album {item_index}" for item_index in range(n_items)],
        GENRE: [f"{get_genre(item)} {rng.choice(MOODS)}" for item in ids],
    }
    rows = []
    for user in range(n_users):
        preferred_genres = rng.choice(GENRES, 2, replace=False)
        for time, item_index in enumerate(rng.choice(n_items, rng.integers(*lengths), replace=False)):
            latent_rating = (
                2 + 2 * (get_genre(ids[item_index]) in preferred_genres) + (item_index % 3 == 0) + rng.normal(0, 0.5)
            )
            rating = int(np.clip(round(latent_rating), 1, 5))
            rows.append(
                (f"u{user:02}", ids[item_index], time, rating, f"{get_genre(ids[item_index])} {REVIEW_TEXTS[rating]}")
            )
    return pd.DataFrame(rows, columns=[USER, ITEM, TIME, RATING, REVIEW]), pd.DataFrame(items)


def write_synthetic_dataset(**sizes):
    return write_dataset(*build_tables(**sizes))


def load_dataset(dataset, **config):
    """Return the config, the catalog and the rating log."""
    search_config = load_search_config(dataset, None, {"min_history": 1} | config)
    return search_config, *load_ratings(search_config)


def build_user_batch(dataset, users, **config):
    """Return a batch of `users`, with features from the whole log, and their ratings."""
    search_config, catalog, rating_log = load_dataset(dataset, **config)
    users = np.array(users)
    user_batch = UserBatch(SearchFeatures(rating_log, catalog, search_config), users, torch.Generator().manual_seed(0))
    return user_batch, rating_log.build_batch(users, np.zeros_like(users), rating_log.lengths[users])


def select_all_users(user_batch):
    return torch.ones(len(user_batch), dtype=torch.bool)


def get_all_items(user_batch):
    return torch.arange(len(user_batch.features.tags)).expand(len(user_batch), -1)
