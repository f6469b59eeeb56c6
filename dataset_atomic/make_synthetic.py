"""Write the synthetic shop data set `synthetic`, which has a column of every type.

    python dataset_atomic/make_synthetic.py [OUTPUT_DIRECTORY]

Within a session a user moves to the successor of the last item's category. After a gap they return to their
favourite category. They prefer, and rate higher, items of their own style.
"""

import random
import sys
from dataclasses import dataclass
from pathlib import Path

SEED = 7
N_USERS, N_ITEMS = 240, 180
FIRST_TIME, HOUR, DAY = 1_700_000_000, 3600, 86_400
CATEGORIES = ["tent", "stove", "boots", "jacket", "lamp", "rope"]
STYLES = ["light", "rugged", "classic"]
COLOURS = ["red", "green", "blue", "grey"]
REVIEW_PHRASES = {
    1: "broke at once",
    2: "poor for the price",
    3: "does the job",
    4: "works well",
    5: "best I have owned",
}


@dataclass
class Item:
    name: str
    category: int
    style: int


def make_items(rng: random.Random) -> tuple[list[Item], list[str]]:
    items, rows = [], ["item_id:token\ttitle:token_seq\tcategory:token\ttags:token_seq\tprice:float\tvector:float_seq"]
    for number in range(N_ITEMS):
        item = Item(f"i{number:03}", number % len(CATEGORIES), sample_index(rng, len(STYLES)))
        category, style, colour = (
            CATEGORIES[item.category],
            STYLES[item.style],
            COLOURS[sample_index(rng, len(COLOURS))],
        )
        price = f"{(5 + 20 * item.category) * (1 + item.style) * (0.5 + rng.random()):.2f}"
        vector = " ".join(f"{(axis == item.style) + rng.random() / 2:.2f}" for axis in range(4))
        optional = [cell if rng.random() > 0.05 else "" for cell in (f"{style} {colour}", price, vector)]
        rows.append("\t".join([item.name, f"{colour.title()} {category} no. {number}", category, *optional]))
        items.append(item)
    return items, rows


def make_interactions(rng: random.Random, items: list[Item]) -> list[str]:
    rows = ["user_id:token\titem_id:token\ttimestamp:float\trating:float\taction:token\tdevice:token\treview:token_seq"]
    for user in range(N_USERS):
        favourite, style = sample_index(rng, len(CATEGORIES)), sample_index(rng, len(STYLES))
        time, category, unseen = FIRST_TIME + sample_index(rng, 200 * DAY), favourite, list(items)
        for _ in range(6 + sample_index(rng, 18)):
            in_category = [item for item in unseen if item.category == category]
            preferred = [item for item in in_category if item.style == style]
            candidates = preferred if preferred and rng.random() < 0.7 else in_category
            item = candidates[sample_index(rng, len(candidates))]
            unseen.remove(item)
            rating = 4 + sample_index(rng, 2) if item.style == style else 1 + sample_index(rng, 4)
            review = (
                f"{STYLES[item.style]} {CATEGORIES[category]} {REVIEW_PHRASES[rating]}" if rng.random() < 0.5 else ""
            )
            action, device = "buy" if rating > 3 else "view", "phone" if rng.random() < 0.6 else "desktop"
            rows.append(f"u{user:03}\t{item.name}\t{time}\t{rating}\t{action}\t{device}\t{review}")
            if rng.random() < 0.6:
                time, category = time + 30 + sample_index(rng, HOUR // 4), (category + 1) % len(CATEGORIES)
            else:
                time, category = time + 2 * DAY + sample_index(rng, 20 * DAY), favourite
    return rows


def sample_index(rng: random.Random, count: int) -> int:
    """Only `random()` is promised to give the same numbers in every version of Python."""
    return int(rng.random() * count)


def write_dataset(output_directory: Path) -> None:
    rng = random.Random(SEED)
    items, item_rows = make_items(rng)
    output_directory.mkdir(parents=True, exist_ok=True)
    for suffix, rows in (("item", item_rows), ("inter", make_interactions(rng, items))):
        (output_directory / f"synthetic.{suffix}").write_text("\n".join(rows) + "\n", encoding="utf-8", newline="\n")


if __name__ == "__main__":
    write_dataset(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "synthetic")
