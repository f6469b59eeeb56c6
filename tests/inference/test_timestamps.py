"""Time units, time columns and outliers in requests and in the stored data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from recbole_carca import InputError, Recommender
from recbole_carca.config.loader import load_config
from recbole_carca.data.preparation import prepare_data
from recbole_carca.inference.timestamps import TimestampParser
from recbole_carca.training.pipeline import start_run
from tests.inference.test_recommend import INTERACTIONS, get_history, write_tsv
from tests.support import DAY, ITEM, QUIET, SMALL, START, TIME, USER, run_training, write_dataset

YEAR_2099 = 4_070_908_800
HOURLY = INTERACTIONS[INTERACTIONS[USER] < "u020"][[USER, ITEM, TIME]].assign(
    **{TIME: lambda rows: (rows[TIME] // 3600 * 3600).astype(np.int64)}
)
DAILY = HOURLY.assign(**{TIME: HOURLY[TIME] // DAY * DAY})
FORMATTERS = {
    "s": lambda times: times,
    "us": lambda times: times * 10**6,
    "ns": lambda times: times * 10**9,
    "digits": lambda times: pd.to_datetime(times, unit="s").dt.strftime("%Y%m%d%H").astype(np.int64),
}


def train_recommender(interactions, **overrides):
    return Recommender(run_training("CARCA", write_dataset(interactions), epochs=1, **SMALL, **overrides)["run_dir"])


@pytest.mark.parametrize("unit", FORMATTERS)
def test_request_times_are_read_in_every_unit(unit):
    recommender = train_recommender(HOURLY.assign(**{TIME: FORMATTERS[unit](HOURLY[TIME])}), shuffle_ties=False)
    history = HOURLY[HOURLY[USER] == "u003"].sort_values(TIME, kind="stable")
    request_time = pd.Series([history[TIME].max() + DAY])
    expected = recommender.recommend("u003", at=pd.Timestamp(request_time[0], unit="s").isoformat())["score"]
    for request_unit, format_times in FORMATTERS.items():
        rows = history.assign(**{TIME: format_times(history[TIME])})
        sources, at = [{"histories": rows}, {"histories": write_tsv(rows, "h.inter")}], request_time[0]
        if request_unit != "digits" or unit == "digits":
            sources.append({"items": list(rows[ITEM]), "times": list(map(str, rows[TIME]))})
            at = str(format_times(request_time)[0])
        for source in sources:
            np.testing.assert_allclose(recommender.recommend(**source, at=at)["score"], expected, atol=1e-5)


def test_compact_hour_is_not_read_as_unix_seconds(get_run_directory):
    with pytest.raises(InputError, match="Cannot read the time '2024011106'"):
        Recommender(get_run_directory("CARCA")).recommend("u001", at="2024011106")


@pytest.mark.parametrize("column", ["time:float", "Date:token", "created_at:token_seq", "Event Time:float"])
def test_time_column_is_found_by_alias(get_run_directory, column):
    recommender, history = Recommender(get_run_directory("CARCA")), get_history("u005")[[USER, ITEM, TIME]][::-1]
    if not column.endswith("float"):
        history[TIME] = pd.to_datetime(history[TIME], unit="s").astype(str)
    rows = history.rename(columns={TIME: column})
    for histories in (rows, write_tsv(rows, "h.inter")):
        assert_frame_equal(recommender.recommend(histories=histories), recommender.recommend("u005"))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"Zeitpunkt:float": START}, "times in Zeitpunkt"),
        ({"tag:float": 20240313}, "times in tag"),
        ({"Datum:token": "13.03.2024"}, "times in Datum"),
        ({"date:token": "2024-03-13", "time:token": "09:30"}, "times in date, time"),
        ({"date:token": "03/04/2024"}, "Column date .* Cannot read the time '03/04/2024'"),
        ({"time:float": 3}, "Column time .* Cannot read the time"),
    ],
)
def test_unclear_time_column_is_rejected(get_run_directory, columns, message):
    recommender, rows = Recommender(get_run_directory("CARCA")), get_history("u005")[[USER, ITEM]].assign(**columns)
    for histories in (rows, write_tsv(rows, "h.inter")):
        with pytest.raises(InputError, match=message):
            recommender.recommend(histories=histories)


def test_histories_without_times_use_row_order(get_run_directory, log_text):
    recommender, rows = Recommender(get_run_directory("CARCA")), get_history("u005")[[USER, ITEM]]
    actual = recommender.recommend(histories=write_tsv(rows.assign(**{"watch_time:float": 31}), "h.inter"))
    assert_frame_equal(actual.assign(user_id=""), recommender.recommend(items=list(rows[ITEM])))
    assert "oldest first" in log_text()


@pytest.mark.parametrize("length", [1, 5])
@pytest.mark.parametrize("stray_time", [YEAR_2099, 0, 10**11])
def test_outlier_row_in_histories_is_dropped(get_run_directory, log_text, length, stray_time):
    recommender, history = Recommender(get_run_directory("CARCA")), get_history("u005")[:length]
    rows = pd.concat([history, history[:1].assign(**{ITEM: "i001", TIME: stray_time})])
    for histories in (rows, write_tsv(rows, "h.inter")):
        assert_frame_equal(recommender.recommend(histories=histories), recommender.recommend(histories=history))
    assert "1 interactions have outlier timestamps" in log_text()


def test_distant_but_possible_times_are_not_outliers():
    rows = [(user, step, START + step * 60) for user in range(9) for step in range(5)]
    parser = TimestampParser(prepare_data(load_config("CARCA", write_dataset(rows)).preparation))
    for times in ([START] * 20 + [START - 900 * DAY, START + 400 * DAY], YEAR_2099 + np.arange(5) * DAY):
        assert not parser.find_outliers(np.array(times, float)).any()


def train_with_stored_time(last_time):
    """Give u000's test target another time after preparation, which format 1 stored unchecked."""

    def load_data(preparation):
        data = prepare_data(preparation)
        times = data.interactions.times.copy()
        times[data.interactions.offsets[2] - 1] = last_time
        columns = {**data.columns, "timestamp": data.columns["timestamp"].new_tensor(times)}
        return replace(data, interactions=replace(data.interactions, times=times), columns=columns)

    config = load_config("CARCA", write_dataset(DAILY), None, QUIET | SMALL | {"epochs": 1, "shuffle_ties": False})
    return Recommender(start_run(config, None, load_data=load_data)["run_dir"])


def test_one_stored_outlier_moves_no_default_time():
    history = DAILY[DAILY[USER] == "u000"].sort_values(TIME, kind="stable")
    last_time = history[TIME].max()
    assert last_time < DAILY[TIME].max()
    clean, late, timed = map(train_with_stored_time, (last_time, YEAR_2099 + 5, last_time + 5))
    for request in ({"items": ["i001", "i002", *history[ITEM]]}, {"user": "u003", "at": "2030-01-01T13:30"}):
        for recommender in (late, timed):
            assert_frame_equal(recommender.recommend(**request), clean.recommend(**request))
    assert_frame_equal(late.recommend("u000"), clean.recommend(histories=history[:-1]))
    assert len(timed.explain("u000", at=last_time + 5).events) == len(history)


def test_stored_bot_moves_neither_default_gap_nor_popular_items(monkeypatch):
    # Format 1 trained on bots.
    monkeypatch.setattr("recbole_carca.data.preparation.exclude_outlier_users", lambda interactions, _: interactions)
    rows = [(f"u{user}", f"i{(user + step) % 9}", START + step * 5000) for user in range(12) for step in range(6)]
    bot_rows = [("bot", "spam", START + step) for step in range(250)]
    recommender = train_recommender(rows + bot_rows, exclude_seen=False)
    times = recommender.explain(items=["i1", "i2"]).events["time"]
    assert (times[1] - times[0]).total_seconds() == 5000
    assert "spam" not in set(recommender.recommend("stranger", topk=9)["item_id"])
