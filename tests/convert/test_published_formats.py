"""The publishers' formats, on made-up rows in their layouts."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from recbole_carca import InputError, convert_amazon, convert_carca, convert_movielens, convert_taobao, convert_yelp
from recbole_carca.data.vector_file import read_vectors
from tests.convert.exports import OUTPUT_DIRECTORY, read_column, read_output, write_file
from tests.support import build_splits, run_command

USER, ASIN, TIME = "A1EXAMPLEUSER", "0000000042", 1_400_000_000
REVIEW = {"reviewerID": USER, "asin": ASIN, "overall": 4.0, "unixReviewTime": TIME, "reviewText": "Fine,\n\treally"}
REVIEW_2023 = {"rating": 4.0, "text": "Fine, really", "asin": "B0VARIANT1", "parent_asin": ASIN, "user_id": USER}
ITEM = {"asin": ASIN, "title": "Salt &amp; pepper"}
AMAZON = {
    2014: (
        REVIEW,
        repr(ITEM | {"brand": "O'Mill", "price": 1200.5, "categories": [["Home", "Spice Mills"], ["Home"]]}),
    ),
    2018: (
        REVIEW,
        json.dumps(ITEM | {"brand": "O'Mill", "price": "$1,200.5 - $2,000", "category": ["Home", "Spice Mills"]}),
    ),
    2023: (
        REVIEW_2023 | {"timestamp": TIME * 1000},
        json.dumps(
            {"parent_asin": ASIN, "title": "Salt & pepper", "store": "O'Mill", "price": 1200.5, "average_rating": 4}
            | {"categories": ["Home", "Spice Mills"]}
        ),
    ),
}


@pytest.mark.parametrize("year", AMAZON)
def test_amazon(year):
    review, item = AMAZON[year]
    write_file("reviews.json.gz", gzip.compress(json.dumps(review).encode()))
    convert_amazon("reviews.json.gz", "shop", "out", items=write_file("meta.json", item), reviews=True)
    assert read_output()[1:] == [[USER, ASIN, str(TIME), "4.0", "Fine, really"]]
    assert read_output("item")[1:] == [[ASIN, "Salt & pepper", "O'Mill", "Home Spice_Mills", "1200.5"]]


@pytest.mark.parametrize(
    "text",
    [
        f"{USER},{ASIN},4.0,{TIME}",
        f"{ASIN},{USER},4.0,{TIME}",
        f"user_id,parent_asin,rating,timestamp\n{USER},{ASIN},4.0,{TIME}000",
    ],
    ids=["2014", "2018", "2023"],
)
def test_amazon_ratings_only(text):
    convert_amazon(write_file("ratings.csv", text), "shop", "out")
    assert read_output()[1:] == [[USER, ASIN, str(TIME), "4.0"]]


def test_amazon_metadata_runs_no_code():
    write_file("meta.json", AMAZON[2014][1] + "\n{'asin': open('ran', 'w').name}\n")
    with pytest.raises(InputError, match=r"meta\.json, line 2"):
        convert_amazon(write_file("reviews.json", json.dumps(REVIEW)), "shop", "out", items="meta.json")
    assert not Path("ran").exists()


def test_swapped_review_and_metadata_files_are_rejected():
    reviews, meta = write_file("reviews.json", json.dumps(REVIEW)), write_file("meta.json", AMAZON[2018][1])
    with pytest.raises(InputError, match="file of reviews"):
        convert_amazon(meta, "shop", "out", items=reviews)
    with pytest.raises(InputError, match="file of metadata"):
        convert_amazon(reviews, "shop", "out", items=reviews)


GENRE_FLAGS = "|".join("1" if index in (5, 15) else "0" for index in range(19))
MOVIELENS = {
    "latest": {
        "ratings.csv": f"userId,movieId,rating,timestamp\r\n1,2,4,{TIME}\r\n".encode(),
        "movies.csv": 'movieId,title,genres\r\n2,"Café, Le (1999)",Comedy|Sci-Fi\r\n'.encode(),
    },
    "1m": {
        "ratings.dat": f"1::2::4::{TIME}\n".encode(),
        "movies.dat": "2::Café, Le (1999)::Comedy|Sci-Fi\n".encode("latin-1"),
        "users.dat": b"",
    },
    "10m": {"ratings.dat": f"1::2::4::{TIME}\n".encode(), "movies.dat": "2::Café, Le (1999)::Comedy|Sci-Fi\n".encode()},
    "100k": {
        "u.data": f"1\t2\t4\t{TIME}\n".encode(),
        "u.item": f"2|Café, Le (1999)|01-Jan-1999|||{GENRE_FLAGS}\n".encode("latin-1"),
    },
}


@pytest.mark.parametrize("release", MOVIELENS)
def test_movielens_directory_and_zip(release):
    Path("ml").mkdir()
    for name, content in MOVIELENS[release].items():
        write_file(f"ml/{name}", content)
    for source in ("ml", shutil.make_archive("ml", "zip", ".", "ml")):
        convert_movielens(source, "shop", "out", overwrite=True)
        assert read_output()[1:] == [["1", "2", str(TIME), "4"]]
        assert read_output("item")[1:] == [["2", "Café, Le", "1999", "Comedy Sci-Fi"]]


def test_yelp_skips_review_statistics():
    review = {"user_id": "-u", "business_id": "b_", "stars": 5, "date": "2014-05-13 16:53:20", "text": "Good"}
    business = {"business_id": "b_", "name": "Pho 9", "city": "Reno", "state": "NV", "stars": 4.5, "review_count": 8}
    business |= {"categories": "Soup, Food Trucks", "attributes": {"RestaurantsPriceRange2": "2"}}
    convert_yelp(
        write_file("review.json", json.dumps(review)),
        "shop",
        "out",
        items=write_file("shops.json", json.dumps(business)),
    )
    assert read_output()[1:] == [["-u", "b_", str(TIME), "5"]]
    assert read_output("item")[1:] == [["b_", "Pho 9", "Soup Food_Trucks", "Reno", "NV", "2"]]


def test_taobao():
    convert_taobao(
        write_file("UserBehavior.csv", f"1,2,30,pv,{TIME}\n1,9,40,fav,{TIME}\n5,2,31,buy,{TIME}\n"), "shop", "out"
    )
    assert read_output()[-1] == ["5", "2", str(TIME), "buy"]
    assert read_output("item") == [["item_id:token", "category:token"], ["2", "30"], ["9", "40"]]


CARCA_LINES = "".join(f"{user} {item} {TIME + item}.0\n" for user in (1, 2) for item in (4, 2, 3, 1))
FEATURES = np.arange(1, 13, dtype=np.float32).reshape(4, 3)


@pytest.mark.parametrize("padding", [0, 1])
def test_carca_feature_rows_are_one_based(padding):
    np.save("features.npy", np.vstack([np.zeros((padding, 3)), FEATURES]))
    arguments = ("convert", "carca", write_file("Men_cxt.txt", CARCA_LINES), "--name", "shop", "--out", "out")
    assert run_command(*arguments, "--features", "features.npy") == 0
    ids, vectors = read_vectors(OUTPUT_DIRECTORY / "shop.features.npz")
    assert (ids, vectors.tolist()) == (["1", "2", "3", "4"], FEATURES.tolist())
    assert read_output()[1] == ["1", "4", str(TIME + 4)]
    assert build_splits("shop", data_path="out")[0].data.attributes["features"].dense_features.shape == (5, 3)


def test_carca_lines_without_times_keep_their_order():
    convert_carca(write_file("Men.txt", "1 4\n1 2\n2 3\n"), "shop", "out")
    assert (read_column(1), read_column(2)) == (["4", "2", "3"], ["1", "2", "3"])


def test_carca_rejects_pickles_and_mismatched_matrix():
    log = write_file("Men_cxt.txt", CARCA_LINES)
    np.save("objects.npy", FEATURES.astype(object))
    np.save("short.npy", FEATURES[:3])
    cases = {
        write_file("imgs.dat", pickle.dumps(FEATURES)): "pickles",
        "objects.npy": "pickles",
        "short.npy": "has 3 rows",
    }
    for features, message in cases.items():
        with pytest.raises(InputError, match=message):
            convert_carca(log, "shop", "out", features=features)
    assert not Path("out").exists()


@pytest.mark.parametrize(("categories", "expected"), [([], "All_Beauty"), (["Skin Care"], "All_Beauty Skin_Care")])
def test_amazon_main_category_is_first_category(categories, expected):
    item = json.dumps({"parent_asin": ASIN, "main_category": "All Beauty", "categories": categories})
    convert_amazon(write_file("reviews.json", json.dumps(REVIEW)), "shop", "out", items=write_file("meta.json", item))
    assert read_output("item")[1:] == [[ASIN, expected]]


def test_amazon_ratings_only_rejects_reviews_option():
    with pytest.raises(InputError, match="Omit --reviews"):
        convert_amazon(write_file("ratings.csv", f"{USER},{ASIN},4.0,{TIME}"), "shop", "out", reviews=True)
