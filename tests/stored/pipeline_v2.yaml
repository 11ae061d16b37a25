version: 1
steps:
  - join: {table: shops.csv, "on": shop}
  - fill_missing: {columns: price, value: 0}
  - normalize: {columns: price}
  - categorify: {columns: fruit}
split: {fractions: {train: 0.5, valid: 0.5}, seed: 1}
