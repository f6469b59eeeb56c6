"""Extract an item table from a log that repeats each item's attributes on its rows."""

from recbole_carca.convert.io.database import Table

_MIN_CONSTANT_FRACTION = 0.95  # of items: a shop renames a few products


def is_constant_per_item(table: Table, item_column: int, column: int) -> bool:
    groups = f"SELECT min(c{column}) = max(c{column}) AS is_constant FROM {table.name} GROUP BY c{item_column}"
    query = f"SELECT avg(is_constant::INT) FROM ({groups} HAVING count(c{column}) > 1)"
    return (table.database.execute(query).fetchall()[0][0] or 0) >= _MIN_CONSTANT_FRACTION


def extract_item_table(table: Table, item_column: int, columns: list[int]) -> Table:
    """Return a row for each item, with its first non-null value in each of `columns`."""
    values = ", ".join(f"arg_min(t.c{column}, t.rowid) AS c{index}" for index, column in enumerate(columns, 1))
    table.database.execute(f"""CREATE TABLE items AS FROM (
        SELECT t.c{item_column} AS c0, {values}, min(t.rowid) AS first_row FROM {table.name} t
        WHERE t.c{item_column} IS NOT NULL GROUP BY t.c{item_column}) ORDER BY first_row""")
    names = [table.column_names[column] for column in (item_column, *columns)]
    items = Table(table.database, "items", table.label, names, line_unit=table.line_unit, delimiter=table.delimiter)
    items.find_lines = lambda: table.line_numbers[items.fetch_array("first_row", 0)]
    return items
