"""States and resuming.

Nobody asks a running stage where it is. Each chunk carries a trail, which can work out the position
after any of its records, and the iterator remembers the last record that it has handed out.

    read ──chunk──▶ shuffle ──chunk──▶ batch ──chunk──▶ iterator
      │               │                  │                 │
    offsets         a span of its      that of the       state_dict():
    in the open     inputs, to         last record       position, fingerprint,
    shards          read again                           epoch and layout

A position nests like the plan: each stage wraps that of its input. To resume, each stage unwraps
its own part and starts its input at the rest.

    state.py         the saved form: position, fingerprint, epoch, layout and checksum
    fingerprint.py   what ties a state to its pipeline and its files
    checkpoint.py    what `load_state_dict` was given, and where that lets a consumer start
    replay.py        how a stage that holds records rebuilds them
    jobs.py          a consumer's work as JSON, so that another consumer can take it over
    weights.py       the earlier weights of a named mix, which a replay needs
    partitions.py    moving whole partitions to another layout
    elastic.py       dealing the unfinished jobs again, on another layout

docs/architecture.md goes through a real state, field by field.
"""
