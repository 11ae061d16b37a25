# Each user's latest items in order, padded for a sequence model. The events have the columns user, item and time.
#   gdspipe ingest events/ --pipeline pipelines/histories.yaml --out histories
version: 1
steps:
  - dedup: {by: [user, item, time]}  # Logs often deliver an event twice.
  - categorify: {columns: item, min_count: 2}
  - group: {by: user, order_by: time, aggregates: {items: "list(item)", length: "count(*)"}}
  - filter: "length >= 2"  # A model learns to predict each item from those before it.
  - slice_list: {columns: items, last: 20, pad: 0}
  - clip: {columns: length, max: 20}
split: {fractions: {train: 0.9, valid: 0.1}, by: [user], seed: 7}
shuffle: {seed: 7, scope: global}
