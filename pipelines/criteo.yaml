# Criteo click logs: a label, 13 counts and 26 categories, separated by tabs, with no header.
#   gdspipe ingest 'day_*' --pipeline pipelines/criteo.yaml --out criteo
version: 1
source:
  format: csv
  delimiter: "\t"
  header: false
  names: [label, I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13,
          C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
          C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
  types: {"I*": int64, "C*": string}  # A hexadecimal id such as 12e45678 is not a number.
steps:
  - fill_missing: {columns: "I*", value: 0}
  - clip: {columns: "I*", min: 0}
  - log1p: {columns: "I*"}
  - normalize: {columns: "I*"}
  - cast: {columns: ["I*", label], to: float32}
  - categorify: {columns: "C*", min_count: 2, max_size: 10000000}
split: {fractions: {train: 0.9, valid: 0.1}, seed: 7}
shuffle: {seed: 7}
