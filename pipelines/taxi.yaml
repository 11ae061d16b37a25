# New York yellow taxi trips: predict the tip as a share of the fare, training on the past and validating on the future.
#   gdspipe ingest 'yellow_tripdata_2024-*.parquet' --pipeline pipelines/taxi.yaml --out taxi
version: 1
steps:
  - filter: "fare_amount > 0 AND trip_distance > 0 AND tpep_dropoff_datetime > tpep_pickup_datetime"
  - derive:
      minutes: "epoch(tpep_dropoff_datetime - tpep_pickup_datetime) / 60"
      speed: "trip_distance / minutes * 60"
      hour: "hour(tpep_pickup_datetime)"
      weekend: "isodow(tpep_pickup_datetime) >= 6"
      label: "tip_amount / fare_amount"
  - fill_missing: {columns: passenger_count, value: 1}
  - bucketize: {columns: passenger_count, boundaries: [2, 3, 5]}
  - clip: {columns: speed, min: 0, max: 80}
  - log1p: {columns: [trip_distance, minutes]}
  - normalize: {columns: [trip_distance, minutes, speed]}
  - cast: {columns: [trip_distance, minutes, speed, weekend, label], to: float32}
  - categorify: {columns: [PULocationID, DOLocationID]}
  - select: [label, trip_distance, minutes, speed, weekend, hour, passenger_count, PULocationID, DOLocationID]
split:
  where:
    train: "tpep_pickup_datetime >= '2024-01-01' AND tpep_pickup_datetime < '2024-11-01'"
    valid: "tpep_pickup_datetime >= '2024-11-01' AND tpep_pickup_datetime < '2025-01-01'"
