"""Input files, the DuckDB tables that hold them, and the output directory."""
