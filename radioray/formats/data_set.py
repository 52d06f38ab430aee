"""One part of a training data set: a Parquet file with a row for each example and tensors as columns."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from radioray.errors import InputError
from radioray.storage import stores
from radioray.storage.parquet import read_parquet

FORMAT_VERSION = 1

Arrays = dict[str, np.ndarray]


def write_part(url: str, arrays: Mapping[str, np.ndarray]) -> None:
    """Write real, boolean or text arrays, whose first axis counts the examples."""
    table = pa.table({name: _column(np.ascontiguousarray(array)) for name, array in arrays.items()})
    sink = pa.BufferOutputStream()
    # Noise neither repeats nor compresses, so trying would only take time.
    pq.write_table(table, sink, compression="none", use_dictionary=False, write_statistics=False)
    stores.with_retries(partial(stores.write_atomic, url, sink.getvalue().to_pybytes()), url)


def read_part(url: str, columns: Sequence[str] | None = None) -> Arrays:
    try:
        table = read_parquet(url, columns)
    except OSError as error:
        raise InputError(stores.redact(f"{url}: {error.strerror or error}")) from error
    return {name: _array(table[name].combine_chunks()) for name in table.column_names}


def read_parts(urls: Sequence[str], columns: Sequence[str] | None = None) -> Arrays:
    parts = [read_part(url, columns) for url in urls]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _column(array: np.ndarray) -> pa.Array:
    if array.ndim == 1:
        return pa.array(array)
    values = pa.array(array.ravel())
    rows = pa.FixedSizeListArray.from_arrays(values, array[0].size)
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(values.type, array.shape[1:]), rows)


def _array(column: pa.Array) -> np.ndarray:
    if isinstance(column.type, pa.FixedShapeTensorType):
        return column.storage.flatten().to_numpy(zero_copy_only=False).reshape(-1, *column.type.shape)
    return column.to_numpy(zero_copy_only=False)
