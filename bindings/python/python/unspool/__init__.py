"""Intel PT and Arm CoreSight traces as Arrow tables, for pandas, Polars, DuckDB and pyarrow."""

from unspool._unspool import Error, LossWarning, Recording, Table, open

__all__ = ["Error", "LossWarning", "Recording", "Table", "open"]
