"""`predict` and `full_sort_predict` agree for every runnable built-in model, and do not depend on the batch."""

from importlib.util import find_spec

import pytest
import torch
from recbole.data.transform import construct_transform
from recbole.model.abstract_recommender import AbstractRecommender
from torch.testing import assert_close

from recbole_carca import registry
from tests.support import build_job, load_synthetic_tables, perturb_parameters, write_dataset

UNRUNNABLE_MODELS = {"GRU4RecKG", "KSR"} | (set() if find_spec("faiss") else {"NCL"})
OVERRIDES = {
    "ADMMSLIM": {"lambda1": 0.01, "lambda2": 1.0},  # the defaults make all similarities zero on this little data
    "RaCT": {"pretrain_epochs": 0, "metrics_k": 10},
    "S3Rec": {"pretrain_epochs": 0},
}
USER_COUNT, CANDIDATE_COUNT = 3, 8


@pytest.mark.parametrize("name", sorted(set(registry.list_builtin_models()) - UNRUNNABLE_MODELS - {"Random"}))
def test_predict_matches_full_sort_predict(name):
    job = build_job(name, write_dataset(*load_synthetic_tables(8)), **OVERRIDES.get(name, {}))
    model = perturb_parameters(job.model).float()
    samples = construct_transform(job.test.config)(job.test, job.test[:USER_COUNT])
    candidates = torch.randint(1, job.test.item_num, (USER_COUNT, CANDIDATE_COUNT))
    pairs = samples.repeat_interleave(CANDIDATE_COUNT)
    pairs["item_id"] = candidates.flatten()
    with torch.no_grad():
        actual = model.predict(pairs)
        if type(model).full_sort_predict is AbstractRecommender.full_sort_predict:
            expected = torch.cat([model.predict(pairs[index : index + 2]) for index in range(0, len(pairs), 2)])
        else:
            expected = model.full_sort_predict(samples).reshape(USER_COUNT, -1).gather(1, candidates).flatten()
    if name == "FISM":  # full_sort_predict returns logits
        expected = expected.sigmoid()
    score_range = float(expected.max() - expected.min())
    assert score_range > 0
    assert_close(actual, expected, rtol=0, atol=1e-3 * score_range, check_dtype=False)
