"""`to_dataloader`: a stream's batches for a training loop.

epochs.py     the loader: which epoch comes next, and what its state is
plan.py       what it changes in the stream
steps.py      one `for`: equal steps on all ranks
feed.py       this rank's batches, drawn a little ahead
tensors.py    arrays to tensors, and tensors to the device
state.py      the state of the whole job, as one string
exchange.py   how each rank gets the others' positions
listings.py   how one rank lists remote files for all
"""
