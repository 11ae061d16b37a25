version: 1
steps:
  - join: {table: openings.csv, on: {shop: name}, asof: {id: since}, within: 4, prefix: shop_}
  - fill_missing: {columns: price, strategy: median}
  - fill_missing: {columns: fruit, strategy: mode}
  - target_encode: {columns: shop, target: id, smoothing: 1, folds: 2}
  - group_stats: {by: fruit, aggregates: {sold: "count(*)", cost: "avg(price)"}}
  - bucketize: {columns: price, quantiles: 2}
  - normalize: {columns: cost, method: minmax}
  - categorify: {columns: [fruit, shop], shared: true}
  - sample: {fraction: 0.7, seed: 2}
split: {where: {train: "id < 6", valid: "true"}}
