# Click prediction on ad impressions in the layout of Avazu's: `hour` is YYMMDDHH, and most columns are ids.
#   gdspipe ingest train.csv --pipeline pipelines/clicks.yaml --out clicks
#   gdspipe ingest test.csv --fitted clicks --score --out scored
version: 1
source:
  types: {id: string, "site_*": string, "app_*": string, "device_i*": string, device_model: string}
steps:
  - rename: {click: label}
  - derive: {hour: "hour % 100", placement: "concat(site_id, '/', app_id)"}
  # Statistics come before the sample, so that they describe the real traffic.
  - target_encode: {columns: [placement, device_model], target: label, smoothing: 20}
  - group_stats: {by: device_ip, aggregates: {ip_views: "count(*)"}}
  - fill_missing: {columns: ip_views, value: 0}
  # Training keeps a quarter of the impressions with no click, and validation keeps them all. A model's
  # probability p then means p / (p + (1 - p) / 0.25) in real traffic.
  - sample: {fraction: 0.25, where: "label = 0", seed: 7}
  - log1p: {columns: ip_views}
  - normalize: {columns: [ip_views, "*_te"]}
  - cast: {columns: [label, ip_views, "*_te"], to: float32}
  - categorify: {columns: [hour, banner_pos, placement, device_model], min_count: 5}
  - select: [id, label, ip_views, "*_te", hour, banner_pos, placement, device_model]
split: {where: {train: "hour < 14103000", valid: "true"}}
shuffle: {seed: 7}
