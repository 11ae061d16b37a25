# Ratings in the MovieLens layout, joined to their titles. Run it in the folder that holds movies.csv.
#   gdspipe ingest ratings.csv --pipeline ratings.yaml --out ratings
version: 1
steps:
  - join: {table: movies.csv, on: movieId, columns: [genres]}
  - derive: {label: "rating >= 4"}
  - cast: {columns: label, to: float32}
  - fill_missing: {columns: genres, value: "(no genres listed)"}
  - split_text: {columns: genres, separator: "|"}
  - categorify: {columns: [userId, movieId, genres]}
  - select: [label, userId, movieId, genres]
# Both keys, so that every user is seen in training and a repeated rating never falls on both sides.
split: {fractions: {train: 0.8, valid: 0.2}, by: [userId, movieId], seed: 7}
shuffle: {seed: 7}
