//! Arrow arrays from rows and from vectors.
//!
//! Times and counts are signed, so that their differences are right in pandas and SQL. Addresses need all 64 bits.

use std::sync::Arc;

use arrow_array::builder::StringDictionaryBuilder;
use arrow_array::types::{ArrowDictionaryKeyType, Int32Type};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, DictionaryArray, Int32Array, Int64Array, LargeStringArray,
    PrimitiveArray, RecordBatch, UInt64Array,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    let columns = columns.into_iter().map(|(name, column)| (name, column, true));
    RecordBatch::try_from_iter_with_nullable(columns).expect("each column has every row")
}

pub fn counts<R, V: Into<Option<u64>>>(rows: &[R], field: impl Fn(&R) -> V) -> ArrayRef {
    Arc::new(Int64Array::from_iter(rows.iter().map(|row| field(row).into().map(u64::cast_signed))))
}

pub fn addresses<R>(rows: &[R], field: impl Fn(&R) -> Option<u64>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter(rows.iter().map(field)))
}

pub fn ids<R>(rows: &[R], field: impl Fn(&R) -> Option<i32>) -> ArrayRef {
    Arc::new(Int32Array::from_iter(rows.iter().map(field)))
}

pub fn flags<R>(rows: &[R], field: impl Fn(&R) -> bool) -> ArrayRef {
    Arc::new(BooleanArray::from_iter(rows.iter().map(|row| Some(field(row)))))
}

pub fn texts<'r, R, S: AsRef<str>>(rows: &'r [R], field: impl Fn(&'r R) -> Option<S>) -> ArrayRef {
    Arc::new(LargeStringArray::from_iter(rows.iter().map(field)))
}

/// For text that repeats from row to row.
pub fn categories<R, S: AsRef<str>>(rows: &[R], field: impl Fn(&R) -> Option<S>) -> ArrayRef {
    let mut builder = StringDictionaryBuilder::<Int32Type>::new();
    builder.extend(rows.iter().map(field));
    Arc::new(builder.finish())
}

/// Takes the memory of `values`, whose type has the size of `T`'s.
fn cast<T: ArrowPrimitiveType>(values: impl Into<Buffer>) -> ScalarBuffer<T::Native> {
    values.into().into()
}

/// Takes `values` as they are, with a null for each that is `unknown`.
pub fn numbers<T: ArrowPrimitiveType>(values: impl Into<Buffer>, unknown: Option<T::Native>) -> ArrayRef {
    let values = cast::<T>(values);
    let nulls = unknown
        .filter(|unknown| values.contains(unknown))
        .map(|unknown| NullBuffer::new(BooleanBuffer::collect_bool(values.len(), |row| values[row] != unknown)));
    Arc::new(PrimitiveArray::<T>::new(values, nulls))
}

/// Takes `keys` as they are, as indices into `values`.
pub fn dictionary<K: ArrowDictionaryKeyType>(keys: impl Into<Buffer>, values: ArrayRef) -> ArrayRef {
    Arc::new(DictionaryArray::new(PrimitiveArray::<K>::new(cast::<K>(keys), None), values))
}
