"""Loads each timemory tree in hatchet, renders it, and prints its rows as a line of JSON."""

import sys

import hatchet

for path in sys.argv[1:]:
    frame = hatchet.GraphFrame.from_timemory(path)
    frame.tree(metric_column="count")
    print(frame.dataframe.reset_index().drop(columns="node").to_json(orient="records"))
