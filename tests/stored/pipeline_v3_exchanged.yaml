version: 1
steps:
  - window: {by: shop, time: id, aggregates: {before: "count(*)"}}
  - dedup: {by: fruit, order_by: id DESC}
  - normalize: {columns: before, method: minmax}
shuffle: {seed: 1, scope: global}
