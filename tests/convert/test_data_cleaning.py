"""Default conversions skip leaking columns, drop placeholder users and outlier dates, and ignore one odd cell."""

import numpy as np
import pandas as pd
import pytest

from recbole_carca import convert_amazon, convert_taobao
from tests.convert.exports import convert_log, read_column, read_output, write_file

START, DAY = 1_700_000_000, 86_400


def build_log(users, **columns):
    return pd.DataFrame({"user": users, "item": "a", "time": START + 3_600 * np.arange(len(users))} | columns)


def get_item_types(summary):
    return {column.name: column.type for column in summary.item_columns[1:]}


def test_outcome_columns_are_skipped_by_name_and_kept_by_types_option():
    log = build_log(["u", "v"], item=["A100", "A101"])
    items = (
        "item_id,avg_rating,units_sold,n_ratings,last_sold,stock,likes,plays,num_buyers\n"
        "A100,4.5,10,3,2024-03-13,1,3,3,3\nA101,3.5,20,4,2024-03-14,3,4,4,4\n"
    )
    summary = convert_log(log, items)
    assert read_output("item")[0] == ["item_id:token", "stock:float"]
    skipped_names = ["avg_rating", "units_sold", "n_ratings", "last_sold", "likes", "plays", "num_buyers"]
    assert list(summary.outcome_columns) == skipped_names
    assert all(f"Skipped {name}," in str(summary) for name in skipped_names)
    assert list(get_item_types(convert_log(log, items, types={"likes": "number"}))) == ["stock", "likes"]


def test_intrinsic_columns_with_outcome_words_are_kept():
    items = "item,sales_price,age_rating,rating,sold_by,displays\na,2,12,PG,Acme,1\nb,3,18,R,Birk,2\n"
    assert len(get_item_types(convert_log(build_log(["u"]), items))) == 5


def test_formatted_outcome_columns_are_skipped():
    columns = {
        "Units Sold": ["12 sold", "1,300 sold"],
        "Likes": ["1.2K", "3M"],
        "Reviews": ["12 ratings", "7 ratings"],
        "Last Sold": ["Jun 2024", "May 2024"],
        "Avg Rating": ["4.5 out of 5 stars", "3.8 out of 5 stars"],
    }
    items = pd.DataFrame({"item": ["a", "b"], "rating": ["PG-13", "TV-14"]} | columns)
    summary = convert_log(build_log(["u"]), items)
    assert list(summary.outcome_columns) == ["units_sold", "likes", "reviews", "last_sold", "avg_rating"]
    assert list(get_item_types(summary)) == ["rating"]


def test_outcome_name_rule_matches_whole_names():
    attribute_names = (
        "hotel_stars max_users field_of_view play_duration min_play_age download_size_mb sold_by_weight "
        "waterproof_rating temperature_rating load_rating sales_start_date play_time sales_unit"
    )
    outcome_names = "sales_rank vote_average rating_number number_of_reviews views_30d last_sale_date popularity"
    names = f"{attribute_names} {outcome_names}".split()
    items = pd.DataFrame({"item": ["a", "b"]} | {name: [1.5, 2.5] for name in names})
    summary = convert_log(build_log(["u"]), items.assign(sales_start_date=["2020-01-01", "2020-01-03"]))
    assert list(get_item_types(summary)) == attribute_names.split()
    assert list(summary.outcome_columns) == outcome_names.split()


def test_cost_proportional_to_interaction_count_is_skipped():
    counts = np.arange(1, 21)
    item_ids = np.random.default_rng(0).permutation(np.repeat(counts, counts))
    items = pd.DataFrame({"item": counts, "total_cost": 3.5 * counts})
    summary = convert_log(build_log(["u"] * len(item_ids), item=item_ids), items)
    assert summary.outcome_columns == {"total_cost": "it agrees with the item's interaction count"}


def test_outcome_columns_are_skipped_by_agreement_with_log():
    rng = np.random.default_rng(0)
    releases = START + DAY * rng.permutation(60)
    item_ids = np.repeat(np.arange(60), rng.integers(5, 60, 60))
    times = releases[item_ids] + rng.integers(0, 10 * DAY, len(item_ids))
    log = build_log(rng.integers(1, 50, len(times)), item=item_ids, time=times, rating=rng.integers(1, 6, len(times)))
    groups = log.groupby("item")
    items = pd.DataFrame(
        {
            "x1": groups.size() * rng.uniform(8, 12, 60),
            "x2": groups.size().rank(ascending=False),
            "x3": groups["rating"].mean().round(1),
            "x4": pd.to_datetime(groups["time"].max(), unit="s").dt.date,
            "x5": (times.max() - groups["time"].max()) / DAY,
            "available": pd.to_datetime(releases, unit="s"),
            "price": 100 / groups.size() * np.resize([0.7, 1, 1.4], 60),
            "stock": rng.integers(0, 99, 60),
        }
    )
    items.loc[0, "x1"] = 1e9
    summary = convert_log(log, items)
    statistics = ["interaction count"] * 2 + ["mean rating"] + ["last interaction time"] * 2
    assert summary.outcome_columns == {f"x{n}": f"it agrees with the item's {s}" for n, s in enumerate(statistics, 1)}
    assert list(get_item_types(summary)) == ["available", "price", "stock"]


def test_missing_value_markers_are_dropped_and_real_user_na_stays():
    users, markers = [f"u{index}" for index in range(12)] + ["NA", "0"], ["NULL", "null", "\\N", "#N/A", "nan", "Guest"]
    summary = convert_log(build_log(users * 3 + markers))
    assert read_column(0) == users * 3
    assert summary.dropped == {"events": {"a missing-value marker as the user": 6}}
    convert_log(build_log(["u", "v"], item=["NULL", "NA"]))
    assert read_column(1) == ["NA"]


@pytest.mark.parametrize(("prefix", "marker", "row_count"), [("", "NA", 1), ("u", "NA", 20), ("", "0", 40)])
def test_ambiguous_marker_is_dropped_among_integer_ids_or_with_outlier_history(prefix, marker, row_count):
    users = [f"{prefix}{number}" for number in range(1, 13)] * 3 + [f"{prefix}99"] * 200
    convert_log(build_log(users + [marker] * row_count))
    assert read_column(0) == users


@pytest.mark.parametrize("prefix", ["i", ""])
def test_word_markers_are_real_items_unless_among_integer_ids(prefix):
    item_ids, titles = [f"{prefix}{number}" for number in range(12)], ["None", "?", "Undefined", "Nan"]
    logged_ids = [*item_ids, *titles, "NULL", "\\N", "NaN", "#REF!"]
    convert_log(build_log(["u"] * len(logged_ids), item=logged_ids))
    assert read_column(1) == (item_ids + titles if prefix else item_ids)


def test_taobao_drops_dates_of_1902_and_2037():
    times = [*range(1_511_544_070, 1_511_944_070, 4_000), -2_134_949_234, 2_122_867_355]
    summary = convert_taobao(write_file("log.csv", "".join(f"1,2,3,pv,{time}\n" for time in times)), "shop", "out")
    assert (summary.first[:7], summary.last[:7]) == ("2017-11", "2017-11")
    assert read_output("dropped.tsv")[1:] == [["events", line, "an outlier date"] for line in ("101", "102")]


@pytest.mark.parametrize("outlier", ["2099-01-01", "1970-01-01 00:00:00", "31/12/9999", "0", "-2134949234"])
def test_outlier_date_is_dropped_in_any_format(outlier):
    log = build_log(["u"] * 50).astype(str)
    log.loc[7, "time"] = outlier
    assert convert_log(log).dropped == {"events": {"an outlier date": 1}}


def test_one_odd_cell_does_not_change_column_types():
    columns = {
        "maker": (["Acme", "Birk"], "Acme|Birk", "category"),
        "finish": (["matt", "gloss"], "word " * 900, "category"),
        "weight": (["12", "7"], "007", "number"),
        "tags": (["a, b", "b, c"], "a|b", "tags"),
        "launch": (["13/03/2024", "14/03/2024"], "03/15/2024", "date"),
    }
    items = pd.DataFrame({name: [*cells * 20, odd_cell] for name, (cells, odd_cell, _) in columns.items()})
    items.loc[2:18, "launch"] = [f"{day}/01/2024" for day in range(13, 30)]
    summary = convert_log(build_log(["u"], item=[0]), items.rename_axis("item"))
    assert get_item_types(summary) == {name: column_type for name, (_, _, column_type) in columns.items()}
    assert read_output("item")[1] == ["0", "Acme", "matt", "12", "a b", "1710288000.0"]


def test_one_odd_asin_does_not_swap_amazon_columns():
    lines = [f"{asin},A1EXAMPLEUSER,4.0,{START}\n" for asin in ("0000000042", "B000000043", "44")]
    convert_amazon(write_file("ratings.csv", "".join(lines)), "shop", "out")
    assert read_column(0) == ["A1EXAMPLEUSER"] * 3
