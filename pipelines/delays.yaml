# Will a flight land late? The flights have the columns id, origin, carrier, departs (as scheduled), landed and delay.
#   gdspipe ingest flights/ --pipeline pipelines/delays.yaml --out delays
#   gdspipe ingest today.csv --fitted delays --score --history flights/ --out scored
version: 1
steps:
  # A flight's delay is known only once it has landed, which may be hours after later flights have left.
  - window:
      by: origin
      time: departs
      known_at: landed
      over: 6h
      aggregates: {origin_flights: "count(*)", origin_delay: "avg(delay)"}
  - window: {by: carrier, time: departs, known_at: landed, aggregates: {carrier_delay: "last(delay)"}}
  - filter: "delay IS NOT NULL"  # A cancelled flight has no label.
  - derive: {label: "delay > 15"}
  - fill_missing: {columns: "*_delay", value: 0}
  - normalize: {columns: [origin_flights, "*_delay"]}
  - cast: {columns: [label, origin_flights, "*_delay"], to: float32}
  - categorify: {columns: [origin, carrier]}
  - select: [id, label, origin_flights, "*_delay", origin, carrier]
split: {where: {train: "departs < '2024-11-01'", valid: "true"}}
shuffle: {seed: 7}
