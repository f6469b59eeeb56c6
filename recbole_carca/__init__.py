"""Attribute- and time-aware sequential recommenders for RecBole.

Importing this package registers its models with RecBole. It imports neither torch nor RecBole itself.
"""

from recbole_carca.compat import install_patches
from recbole_carca.errors import InputError
from recbole_carca.integration import install_integration
from recbole_carca.registry import register_model
lazy from recbole_carca.convert.sources.amazon import convert_amazon
lazy from recbole_carca.convert.sources.carca import convert_carca
lazy from recbole_carca.convert.sources.generic import convert_csv
lazy from recbole_carca.convert.sources.movielens import convert_movielens
lazy from recbole_carca.convert.sources.taobao import convert_taobao
lazy from recbole_carca.convert.sources.yelp import convert_yelp
lazy from recbole_carca.embed.images import embed_images
lazy from recbole_carca.embed.text import embed_text
lazy from recbole_carca.experiments.compare import compare
lazy from recbole_carca.experiments.tune import tune
lazy from recbole_carca.inference.evaluate import evaluate_run
lazy from recbole_carca.inference.recommender import Recommender
lazy from recbole_carca.models.attention_rbm import AttentionRBM
lazy from recbole_carca.models.carca import CARCA
lazy from recbole_carca.models.cta import CTA
lazy from recbole_carca.search.replay.pipeline import replay_search
lazy from recbole_carca.search.session.search_session import SearchSession
lazy from recbole_carca.search.session.terminal import search_in_terminal
lazy from recbole_carca.training.pipeline import resume_run, run_recbole

__all__ = [
    "CARCA",
    "CTA",
    "AttentionRBM",
    "InputError",
    "Recommender",
    "SearchSession",
    "compare",
    "convert_amazon",
    "convert_carca",
    "convert_csv",
    "convert_movielens",
    "convert_taobao",
    "convert_yelp",
    "embed_images",
    "embed_text",
    "evaluate_run",
    "register_model",
    "replay_search",
    "resume_run",
    "run_recbole",
    "search_in_terminal",
    "tune",
]

install_patches()
install_integration()
