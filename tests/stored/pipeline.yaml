version: 1
steps:
  - fill_missing: {columns: price, value: 0}
  - normalize: {columns: price}
  - categorify: {columns: fruit}
  - hash_bucket: {columns: shop, buckets: 1000}
split: {where: {train: "id < 5", valid: "id >= 5"}}
