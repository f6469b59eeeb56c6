"""A small shop's export, and a way to read back what a conversion wrote."""

from pathlib import Path

from recbole_carca import convert_csv

LOG = """\
Customer ID,SKU,Order Date,Action
007,NA,2024-03-13 09:30:00,view
7,b2,2024-01-02 18:05:07,buy
007,010,2024-03-01 00:00:00,view
Zoë,NA,2023-12-31 12:00:00,cart
007,NA,2024-03-13 09:30:00,buy
"""
ITEMS = """\
SKU,Title,Brand,Tags,Price
NA,Blue tent for two,Acme,camping|sleeping gear,1234.5
b2,"Kettle, 12"" wide",Birk,kitchen,20
010,Warm socks,Acme,camping|clothes,
"""
INTERACTION_ROWS = [
    ["user_id:token", "item_id:token", "timestamp:float", "action:token"],
    ["007", "NA", "1710322200", "view"],
    ["7", "b2", "1704218707", "buy"],
    ["007", "010", "1709251200", "view"],
    ["Zoë", "NA", "1704024000", "cart"],
    ["007", "NA", "1710322200", "buy"],
]
ITEM_ROWS = [
    ["item_id:token", "title:token_seq", "brand:token", "tags:token_seq", "price:float"],
    ["NA", "Blue tent for two", "Acme", "camping sleeping_gear", "1234.5"],
    ["b2", 'Kettle, 12" wide', "Birk", "kitchen", "20"],
    ["010", "Warm socks", "Acme", "camping clothes", ""],
]
OUTPUT_DIRECTORY = Path("out/shop")


def write_file(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def convert_log(log=LOG, items=None, **options):
    """Convert text, or any other input as it is, into out/shop."""
    log, items = (
        write_file(name, content) if isinstance(content, str | bytes) else content
        for name, content in (("log.csv", log), ("items.csv", items))
    )
    return convert_csv(log, "shop", "out", items=items, **{"overwrite": True} | options)


def read_output(suffix="inter"):
    text = (OUTPUT_DIRECTORY / f"shop.{suffix}").read_bytes().decode()
    return [line.split("\t") for line in text.split("\n")[:-1]]


def read_column(index, suffix="inter"):
    return [row[index] for row in read_output(suffix)[1:]]
