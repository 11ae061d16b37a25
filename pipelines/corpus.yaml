# A text corpus with the columns url and text: keep prose of a useful length, and hold out a few pages.
#   gdspipe ingest crawl/ --pipeline pipelines/corpus.yaml --out corpus
version: 1
steps:
  - derive:
      text: "trim(text)"
      characters: "length(text)"
      spaces: "characters - length(replace(text, ' ', ''))"
  - filter: "characters BETWEEN 200 AND 100000"
  - filter: "characters / (spaces + 1) BETWEEN 3 AND 12"  # The mean length of a word, with its space.
  - filter: "NOT contains(text, 'Lorem ipsum') AND text NOT LIKE '%{%}%'"  # Filler and source code.
  - select: [url, text, characters]
split: {fractions: {train: 0.98, valid: 0.02}, by: [url], seed: 7}
