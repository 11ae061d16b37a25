"""The output folder: its journal, its files, and what a repeated command still has to do."""
